"""A folder that NuGet restores from: flat, or with a folder for each id and version."""

import base64
import hashlib
from pathlib import Path

from provisor.publishing.delivery import Presence
from provisor.publishing.packages import PublishFile
from provisor.support.events import Reporter
from provisor.support.files import display, replacing, sha256_of, write_text
from provisor.support.locks import cache_entry, locked


class NuGetFolder:
    kind = "nuget-feed"
    takes: tuple[str, ...] = ("nuget",)

    def __init__(self, folder: Path, reporter: Reporter) -> None:
        self.place, self._folder, self._reporter = display(folder), folder, reporter
        # NuGet reads a folder in one way only, so one flat package would hide all the nested ones.
        self._is_nested = any(folder.glob("*/*/*.nupkg")) and not any(folder.glob("*.nupkg"))

    def _path(self, package: PublishFile) -> Path:
        name = f"{package.name}.{package.version}.nupkg"
        if self._is_nested:
            return self._folder / package.name / package.version / name
        # Ids ignore case, and most file systems do not.
        same = (path for path in self._folder.glob("*") if path.name.lower() in (name, package.file.lower()))
        return next(same, self._folder / package.file)

    def find(self, package: PublishFile) -> Presence:
        path = self._path(package)
        if not path.is_file():
            return Presence.ABSENT
        if sha256_of(path) != package.sha256:
            return Presence.OTHER
        return Presence.ABSENT if self._is_nested and not _mark(path).is_file() else Presence.SAME

    def sign_in(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)

    def put(self, package: PublishFile) -> bool:
        with locked(cache_entry("locks", str(self._folder.resolve())), self._reporter):
            if self.find(package) is not Presence.ABSENT:
                return False
            package.copy_to(path := self._path(package))
            if self._is_nested:
                with replacing(path.with_name(f"{package.name}.nuspec")) as partial:
                    partial.write_bytes(package.metadata)
                with path.open("rb") as file:
                    write_text(_mark(path), base64.b64encode(hashlib.file_digest(file, "sha512").digest()).decode())
        return True

    def finish(self) -> None:
        pass


def _mark(path: Path) -> Path:
    """The file by which NuGet knows that a nested package is whole."""
    return path.with_name(f"{path.name}.sha512")
