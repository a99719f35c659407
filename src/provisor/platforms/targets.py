"""The systems and Pythons that a package claims to run on."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from provisor.formats.binary import Binary

_DESKTOP_FORMATS = {"linux": "elf", "macos": "macho", "windows": "pe"}
BINARY_FORMATS = _DESKTOP_FORMATS | {"android": "elf", "ios": "macho", "iossimulator": "macho"}
SYSTEM_NAMES = {
    "linux": "Linux",
    "macos": "macOS",
    "windows": "Windows",
    "android": "Android",
    "ios": "iOS",
    "iossimulator": "the iOS simulator",
}
_LEGACY_GLIBC = {"manylinux1": (2, 5), "manylinux2010": (2, 12), "manylinux2014": (2, 17)}
_WINDOWS_TAGS = {"win32": "i686", "win_amd64": "x86_64", "win_arm64": "aarch64"}
_MACOS_MACHINES = {"x86_64": ["x86_64"], "arm64": ["aarch64"], "i386": ["i686"], "universal2": ["x86_64", "aarch64"]}
_ANDROID_MACHINES = {"arm64_v8a": "aarch64", "armeabi_v7a": "armv7l", "x86": "i686", "x86_64": "x86_64"}
_IOS_SDKS = {"iphoneos": "ios", "iphonesimulator": "iossimulator"}
_LINUX_ALIASES = {"armv6l": "armv7l", "armv8l": "armv7l", "i386": "i686"}
_LINUX_TAG = r"(manylinux(?:1|2010|2014)|(?:many|musl)linux(?=_\d)|linux)(?:_(\d{1,4})_(\d{1,4}))?_([a-z]\w+)"
FIRST_ARM_MACOS = (11, 0)
_FIRST_ARM_IOS_SIMULATOR = (14, 0)
ENTRY_POINTS = ("PyInit_", "PyInitU_", "PyModExport_", "PyModExportU_")
SYMBOL_PREFIXES = ("Py", "_Py")
_SUFFIX = re.compile(
    r"\.(?:(?:(?:cpython-|cp)(?P<version>\d{2,3})(?P<flags>[a-z]*)|(?P<stable>abi3t?))(?:-(?P<platform>[\w-]+))?"
    r"|(?P<other>(?:pypy|graalpy)[\w-]+))\.(?:so|pyd)$"
)
# How CPython's Misc/platform_triplet.c names the machines that tags name otherwise.
_TRIPLET_MACHINES = {
    "i686": "i[36]86",
    "armv7l": "arm",
    "ppc64le": "powerpc64le",
    "ppc64": "powerpc64",
    "ppc": "powerpc",
}
_FIRST_MUSL_SUFFIX, _FIRST_STABLE_SUFFIX_WITH_PLATFORM = 11, 15
_ANDROID_LIBPYTHON = re.compile(r"libpython3\.(\d+)(t?)\.so")
_PYTHON_DLL = re.compile(r"python(3\d+)(t?)(?:_d)?\.dll", re.IGNORECASE)


@dataclass(frozen=True)
class Target:
    """One operating system and architecture that a package claims to run on."""

    label: str
    """The tag or runtime identifier that says so."""
    system: str
    """A key of BINARY_FORMATS."""
    machine: str
    libc: str | None = None
    oldest: tuple[int, int] | None = None
    """The oldest glibc, macOS or iOS that is claimed, or the oldest Android API level and 0."""

    def has_format(self, binary: Binary) -> bool:
        if self.system == "android" and (binary.format, binary.system) == ("elf", "linux"):
            # Android's note comes from the NDK's start files, which a library can be linked without.
            return detect_libc(binary) != "glibc" and not any("musl" in need.name for need in binary.needs)
        return binary.format == BINARY_FORMATS[self.system] and binary.system == self.system

    def has_machine(self, binary: Binary) -> bool:
        # 64-bit Windows runs 32-bit executables, though it cannot load their libraries.
        emulated = self.system == "windows" and binary.kind == "program" and binary.machine == "i686"
        return self.has_format(binary) and (binary.machine == self.machine or emulated)

    def loads(self, binary: Binary) -> bool:
        return self.has_machine(binary) and (
            None in (self.libc, detect_libc(binary)) or self.libc == detect_libc(binary)
        )


def detect_libc(binary: Binary) -> str | None:
    """Return glibc or musl, for a Linux binary that needs one."""
    names = [*(need.name for need in binary.needs), (binary.interpreter or "").rpartition("/")[2]]
    if binary.format != "elf" or binary.system == "android":
        return None
    if any(name == "libc.so" or name.startswith(("libc.musl-", "ld-musl-")) for name in names):
        return "musl"
    # musl builds of libgcc define a GLIBC_2.0 version, so only what is asked of glibc's own files counts.
    versions = [version for need in binary.needs if "libgcc" not in need.name for version in need.versions]
    is_glibc = any(name == "libc.so.6" or name.startswith(("ld-linux", "ld64.so")) for name in names)
    return "glibc" if is_glibc or any(version.startswith("GLIBC_") for version in versions) else None


def parse_wheel_targets(tags: Iterable[str]) -> list[Target]:
    """Return the tags' targets, skipping unknown systems. Of tags that differ only in age, the oldest counts."""
    targets: dict[tuple[str, str, str | None], Target] = {}
    for target in sorted(
        (target for tag in tags for target in _parse_tag(tag)), key=lambda item: item.oldest or (999, 0)
    ):
        if target.libc or not any(key[:2] == (target.system, target.machine) for key in targets):
            targets.setdefault((target.system, target.machine, target.libc), target)
    return list(targets.values())


def _parse_tag(tag: str) -> list[Target]:
    if tag in _WINDOWS_TAGS:
        return [Target(tag, "windows", _WINDOWS_TAGS[tag])]
    if match := re.fullmatch(r"macosx_(\d{1,4})_(\d{1,4})_(\w+)", tag):
        claimed = (int(match[1]), int(match[2]))
        # The tags from before universal2 all cover x86-64, which is the only part that a Python still runs.
        machines = _MACOS_MACHINES.get(match[3], ["x86_64"] * match[3].startswith(("intel", "fat", "universal")))
        return [
            Target(tag, "macos", machine, oldest=max(claimed, FIRST_ARM_MACOS) if machine == "aarch64" else claimed)
            for machine in machines
        ]
    if (match := re.fullmatch(r"android_(\d{1,4})_(\w+)", tag)) and match[2] in _ANDROID_MACHINES:
        return [Target(tag, "android", _ANDROID_MACHINES[match[2]], oldest=(int(match[1]), 0))]
    if match := re.fullmatch(r"ios_(\d{1,4})_(\d{1,4})_(arm64|x86_64)_(iphoneos|iphonesimulator)", tag):
        system, (machine,) = _IOS_SDKS[match[4]], _MACOS_MACHINES[match[3]]
        first = _FIRST_ARM_IOS_SIMULATOR if (system, machine) == ("iossimulator", "aarch64") else (0, 0)
        return [Target(tag, system, machine, oldest=max((int(match[1]), int(match[2])), first))]
    if match := re.fullmatch(_LINUX_TAG, tag):
        kind, major, minor, machine = match.groups()
        libc = None if kind == "linux" else "musl" if kind == "musllinux" else "glibc"
        oldest = (int(major), int(minor)) if major else _LEGACY_GLIBC.get(kind)
        return [Target(tag, "linux", _LINUX_ALIASES.get(machine, machine), libc, oldest)]
    return []


def infer_target(binary: Binary) -> Target | None:
    """Return the system that a binary is built for, for a package that claims none.

    A library for a phone has none, since the app that embeds it decides where its dependencies are.
    """
    if _DESKTOP_FORMATS.get(binary.system) != binary.format:
        return None
    return Target(f"{binary.system}-{binary.machine}", binary.system, binary.machine)


@dataclass(frozen=True)
class Interpreter:
    """One CPython ABI."""

    minor: int
    free_threaded: bool = False

    def __str__(self) -> str:
        return f"Python 3.{self.minor}{'t' * self.free_threaded}"


def is_extension(file_name: str, binary: Binary) -> bool:
    if binary.kind != "library" or not file_name.endswith((".so", ".pyd")):
        return False
    module = file_name.partition(".")[0]
    # A library such as libtorch_python may contain the entry point of a module that has another name.
    has_entry = not binary.exports.isdisjoint(list_entry_points(module))
    is_package = module == "__init__" and any(name.startswith(ENTRY_POINTS) for name in binary.exports)
    return has_entry or is_package or is_tagged_module_file(file_name)


def list_entry_points(module: str) -> tuple[str, str]:
    """Return the names of a module's initialization function (PEP 489) and export hook (PEP 793)."""
    ending = f"_{module}" if module.isascii() else f"U_{module.encode('punycode').decode().replace('-', '_')}"
    return f"PyInit{ending}", f"PyModExport{ending}"


def is_tagged_module_file(file_name: str) -> bool:
    """Return whether the name has a suffix that only extension modules have."""
    return file_name.endswith(".pyd") or bool(_SUFFIX.search(file_name))


def is_module_file(file_name: str) -> bool:
    """Return whether some Python would take a file of this name for an extension module."""
    suffix = file_name[len(file_name.partition(".")[0]) :]
    return suffix in (".so", ".pyd") or bool(_SUFFIX.fullmatch(suffix))


def parse_abi_tag(abi: str) -> Interpreter | None:
    match = re.fullmatch(r"cp3(\d{1,3})([a-z]*)", abi)
    return Interpreter(int(match[1]), "t" in match[2]) if match else None


def find_interpreters(file_name: str, binary: Binary) -> set[Interpreter]:
    """Return the CPython ABIs that the module's file name and its libpython imply. They should be the same."""
    named = _SUFFIX.search(file_name)
    tags = [f"cp{named['version']}{named['flags']}"] if named and named["version"] else []
    tags += [f"cp{match[1]}{match[2]}" for need in binary.needs if (match := _PYTHON_DLL.fullmatch(need.name))]
    linked = (_ANDROID_LIBPYTHON.fullmatch(need.name) for need in binary.needs if binary.system == "android")
    tags += [f"cp3{match[1]}{match[2]}" for match in linked if match]
    return set(filter(None, map(parse_abi_tag, tags)))


def has_importable_suffix(file_name: str, target: Target, oldest_minor: int) -> bool:
    """Return whether CPython on the target looks for a module under this name, leaving aside its ABI's version."""
    if not file_name.endswith(".pyd" if target.system == "windows" else ".so"):
        return False
    named = _SUFFIX.search(file_name)
    if not named or not named["platform"]:
        return True
    if named["stable"] and oldest_minor < _FIRST_STABLE_SUFFIX_WITH_PLATFORM:
        return False
    abi = parse_abi_tag(f"cp{named['version']}")
    return bool(re.fullmatch(_make_platform_pattern(target, abi.minor if abi else oldest_minor), named["platform"]))


def _make_platform_pattern(target: Target, minor: int) -> str:
    """Return a regular expression for the platform in the target's extension suffix."""
    machine = _TRIPLET_MACHINES.get(target.machine, target.machine)
    if target.system == "android":
        return rf"{machine}-linux-android\w*"
    if target.system == "linux":
        libc = "gnu" if target.libc == "glibc" else "musl" if target.libc and minor >= _FIRST_MUSL_SUFFIX else ""
        return rf"{machine}-linux-{libc}\w*"
    if target.system == "windows":
        return next(tag for tag, name in _WINDOWS_TAGS.items() if name == target.machine)
    return next((sdk for sdk, system in _IOS_SDKS.items() if system == target.system), "darwin")


def is_for_another_implementation(file_name: str) -> bool:
    return bool((match := _SUFFIX.search(file_name)) and match["other"])


@cache
def load_stable_symbols() -> dict[str, int]:
    """Return each symbol of the stable ABI, with the minor version that added it."""
    from abi3info import DATAS, FUNCTIONS

    return {symbol.name: item.added.minor for table in (FUNCTIONS, DATAS) for symbol, item in table.items()}
