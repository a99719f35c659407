"""What a build asks of conda-forge, PyPI or a source archive, and the files that answer it."""

from dataclasses import dataclass, field
from typing import Literal

from provisor.support.errors import Location, PrerequisiteError

CONDA: Literal["conda-forge"] = "conda-forge"
PYPI: Literal["pypi"] = "pypi"
ARCHIVE: Literal["archive"] = "archive"


@dataclass(frozen=True)
class PackageRequest:
    """Packages that are installed together. Two wants are equal when one answer does for both."""

    what: str = field(compare=False)
    source: Literal["conda-forge", "pypi", "archive"]
    platform: str
    """The platform that the packages are for."""
    specs: tuple[str, ...]
    python: str | None = None
    """The Python that wheels are for, if that matters."""
    with_dependencies: bool = True
    where: Location | None = field(default=None, compare=False)
    """The line that asks for it."""
    interpreter: "str | PackageRequest | None" = field(default=None, compare=False)
    """The Python to make an environment of. Without one, wheels are unpacked into a plain folder."""
    location: str | None = field(default=None, compare=False)
    """Where an archive is. Its specs are its name and its hash, so it may move."""

    @property
    def key(self) -> tuple[str, ...]:
        return (self.source, self.platform, self.python or "", str(self.with_dependencies), *self.specs)

    @property
    def source_name(self) -> str:
        return {PYPI: "PyPI", ARCHIVE: "its archive"}.get(self.source, self.source)


@dataclass(frozen=True)
class LockedPackage:
    name: str
    version: str
    file: str
    """Its path in the conda channel. From PyPI it is empty, unless the requirement is a URL of its own."""
    sha256: tuple[str, ...]
    """PyPI may have several files that will do."""
    size: int
    license: str

    @property
    def build(self) -> str:
        """A conda package's build string."""
        return self.file.removesuffix(".conda").removesuffix(".tar.bz2").rpartition("-")[2]


class UnavailableError(PrerequisiteError):
    """The index answered, and has nothing that meets the want."""

    def __init__(self, want: PackageRequest, reason: str) -> None:
        super().__init__(
            f"{want.what} was not found: {want.source_name} has no {', '.join(want.specs)} for {want.platform}."
            f"\n{reason.strip()}\nCheck the names and versions, or install it yourself.",
            want.where,
        )
