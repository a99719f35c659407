""".NET's runtime identifiers, and the systems that they name."""

import re

from provisor.platforms.targets import Target

# The names in RuntimeIdentifierGraph.json of the .NET 8 SDK, and those that later SDKs added.
_RID = re.compile(
    r"(?P<os>any|base|unix|aot|win(7|8|81|10)?|osx|linux(-musl|-bionic)?|android|ios(simulator)?|tvos(simulator)?"
    r"|maccatalyst|browser|wasi|freebsd|openbsd|haiku|illumos|omnios|openindiana|smartos|solaris|tizen|openharmony"
    r"|(?P<distribution>alpine|arch|centos|debian|exherbo|fedora|gentoo|linuxmint|manjaro|miraclelinux|ol|opensuse"
    r"|rhel|rocky|sles|ubuntu))(\.\d+)*"
    r"(-(?P<machine>x86|x64|arm|arm64|armel|armv6|s390x|ppc64le|riscv64|loongarch64|mips64|wasm))?(-aot)?"
)


_RID_MACHINES = {
    "x86": "i686",
    "x64": "x86_64",
    "arm64": "aarch64",
    "arm": "armv7l",
    "armel": "armv7l",
    "armv6": "armv7l",
}


def is_rid(text: str) -> bool:
    return bool(_RID.fullmatch(text))


def rid_target(rid: str) -> Target | None:
    """None for an identifier that names no processor, or a system other than Linux, Windows and macOS."""
    match = _RID.fullmatch(rid)
    if not match or not match["machine"]:
        return None
    name, machine = match["os"], _RID_MACHINES.get(match["machine"], match["machine"])
    if name in ("linux", "linux-musl") or match["distribution"]:
        return Target(rid, "linux", machine, "musl" if name in ("linux-musl", "alpine") else "glibc")
    system = "windows" if name.startswith("win") else "macos" if name == "osx" else None
    return Target(rid, system, machine) if system else None
