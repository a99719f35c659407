"""What each platform is called in each ecosystem, and how it names libraries."""

import re
from dataclasses import dataclass

from provisor.manifest.values import PLATFORMS

_RID_SYSTEMS = {"linux": "linux", "windows": "win", "macos": "osx"}
_SHARED_LIBRARY = re.compile(r".+\.(so(\.\d+)*|dylib|dll)", re.IGNORECASE)
_TAGGED_EXTENSION = re.compile(r".+\.((cpython|pypy|graalpy|abi3)[\w-]*\.so|pyd)", re.IGNORECASE)


@dataclass(frozen=True)
class Platform:
    name: str

    @property
    def is_custom(self) -> bool:
        """A manifest defines it by a toolchain file, and it has no wheels or NuGet packages."""
        return self.name not in PLATFORMS

    @property
    def system(self) -> str:
        return "other" if self.is_custom else self.name.partition("-")[0]

    @property
    def machine(self) -> str:
        return self.name.partition("-")[2]

    @property
    def rid(self) -> str:
        """The .NET runtime identifier."""
        return (
            self.name
            if self.is_custom
            else f"{_RID_SYSTEMS[self.system]}-{'x64' if self.machine == 'x86_64' else 'arm64'}"
        )

    @property
    def marker_values(self) -> dict[str, str]:
        """What a requirement's environment markers see here."""
        system, short = {"linux": ("Linux", "linux"), "macos": ("Darwin", "darwin")}.get(
            self.system, ("Windows", "win32")
        )
        windows = {"x86_64": "AMD64", "arm64": "ARM64"} if self.system == "windows" else {}
        return {
            "platform_system": system,
            "sys_platform": short,
            "os_name": "nt" if windows else "posix",
            "platform_machine": windows.get(self.machine, self.machine),
        }

    def wheel_tag(self, macos_target: str = "11.0") -> str:
        """The platform tag that promises nothing about other machines' libraries."""
        if self.system == "macos":
            major, minor = map(int, [*macos_target.split("."), "0"][:2])
            # No arm64 system is older than 11, and from 11 on installers know whole versions only.
            major = max(major, 11) if self.machine == "arm64" else major
            return f"macosx_{major}_{minor if major < 11 else 0}_{self.machine}"
        if self.system == "windows":
            return "win_amd64" if self.machine == "x86_64" else "win_arm64"
        return f"linux_{self.machine}"

    def soabi(self, python: str) -> str:
        """What CPython 3.12 or 3.13t has in its extension modules' names here."""
        digits = python.replace(".", "")
        if self.system == "windows":
            return f"cp{digits}-{self.wheel_tag()}"
        return f"cpython-{digits}-{'darwin' if self.system == 'macos' else f'{self.machine}-linux-gnu'}"

    def has_wheel_tag(self, tag: str) -> bool:
        if self.system == "macos":
            return tag.startswith("macosx_") and tag.endswith((self.machine, "universal2"))
        if self.system == "linux":
            return "linux" in tag and tag.endswith(self.machine)
        return tag == self.wheel_tag()

    def library_file(self, library: str) -> str:
        """The usual file name of a shared library."""
        return {"macos": "lib{}.dylib", "windows": "{}.dll"}.get(self.system, "lib{}.so").format(library)

    def is_library(self, file_name: str, library: str) -> bool:
        """Whether the file is that shared library or module, with or without a prefix and a version."""
        ending = {
            "linux": r"\.so(\.\d+)*",
            "macos": r"(\.\d+)*\.(dylib|so)",
            "windows": r"(64)?([_-]\d+)*\.dll",
            "other": r"(\.\d+)*\.(so|a|dylib|dll|lib|wasm)(\.\d+)*",
        }[self.system]
        flags = re.IGNORECASE if self.system == "windows" else 0
        return bool(re.fullmatch(f"(lib)?{re.escape(library)}{ending}", file_name, flags))


def is_shared_library(file_name: str) -> bool:
    """Whether the name is that of a shared library which is not marked as a Python extension."""
    return bool(_SHARED_LIBRARY.fullmatch(file_name)) and not _TAGGED_EXTENSION.fullmatch(file_name)
