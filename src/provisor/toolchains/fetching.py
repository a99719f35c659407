"""Gets what the machine lacks into the cache: says what, holds it against its pins, and installs it once."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, astuple
from functools import partial
from pathlib import Path
from urllib.parse import unquote, urlsplit

from provisor.formats.archive import FormatError
from provisor.support.environment import with_environment
from provisor.support.errors import PrerequisiteError, ProvisorError, UsageError, WorkError
from provisor.support.events import Reporter
from provisor.support.files import cache_dir, display, local_path, sha256_of, size_text, write_text
from provisor.support.locks import cache_entry, fill_once, is_complete
from provisor.support.process import Runner
from provisor.support.urls import shown
from provisor.toolchains import conda, pypi
from provisor.toolchains.lockfile import Lock
from provisor.toolchains.mirrors import pip_settings
from provisor.toolchains.packages import ARCHIVE, CONDA, PYPI, LockedPackage, PackageRequest

_SUFFIX = re.compile(r"\.(tar(\.\w+)?|t[gbx]z2?|zip)$", re.IGNORECASE)


def is_remote(want: PackageRequest) -> bool:
    return bool(re.match(r"https?://", want.location or ""))


def version_in(url: str) -> str:
    """Return the version in a URL's file name, such as 3.1.1 for v3.1.1.tar.gz, or an empty string."""
    name = _SUFFIX.sub("", unquote(url.partition("?")[0]).rpartition("/")[2])
    return found[-1] if (found := re.findall(r"(?<![\d.])\d+(?:\.\d+)+(?:[a-z]+\d+)?", name)) else ""


def _cache_path(package: LockedPackage) -> Path:
    return cache_dir() / "downloads" / package.sha256[0][:16] / package.name


def needs_download(want: PackageRequest, package: LockedPackage) -> bool:
    return is_remote(want) and not _cache_path(package).is_file()


def unpack(want: PackageRequest, package: LockedPackage, folder: Path, project: Path, reporter: Reporter) -> None:
    """Unpack an archive into `folder`, without its top folder if it has only one."""
    archive, unpacked = _fetch(want, package, project, reporter), folder.with_name("unpacked")
    _extract(archive, unpacked, want)
    tops = list(unpacked.iterdir())
    (tops[0] if len(tops) == 1 and tops[0].is_dir() and not tops[0].is_symlink() else unpacked).rename(folder)
    shutil.rmtree(unpacked, ignore_errors=True)


def _fetch(want: PackageRequest, package: LockedPackage, project: Path, reporter: Reporter) -> Path:
    url, (sha256,) = want.location or "", package.sha256
    if is_remote(want):
        from provisor.support.http import Client

        path = _cache_path(package)
        try:
            if not (path.is_file() and sha256_of(path) == sha256):
                Client(pip_settings()).download(url, path, sha256, reporter, giver="the manifest")
        except ProvisorError as error:
            raise type(error)(error.message, want.where) from None
        return path
    if len(urlsplit(url).scheme) > 1 and not url.startswith("file://"):
        raise UsageError("an archive comes by http or https, or lies in the project. Correct `url`.", want.where)
    path = local_path(url) or project / url.replace("\\", "/")
    if not path.is_file():
        raise UsageError(f"there is no {display(path)}. Paths start at the project's folder.", want.where)
    if (found := sha256_of(path)) != sha256:
        raise WorkError(
            f"{display(path)} is refused: its SHA-256 is {found}, and the manifest has {sha256}. "
            "The file or the hash was changed. Find out which before you go on.",
            want.where,
        )
    return path


def _extract(archive: Path, folder: Path, want: PackageRequest) -> None:
    from provisor.formats import unpacking

    folder.mkdir()
    try:
        unpacking.unpack(archive, folder, is_vouched_for=True)  # By its hash.
    except FormatError as error:
        raise UsageError(
            f"the archive of {want.what} cannot be unpacked: {error}. Name a zip, or a tar with gzip, bzip2 or xz.",
            want.where,
        ) from None


def solve(
    want: PackageRequest, runner: Runner, *, for_this_machine: bool, offline: bool = False
) -> Sequence[LockedPackage]:
    if want.source == ARCHIVE:
        name, sha256 = want.specs
        return [LockedPackage(name, "", "", (sha256,), 0, "")]
    if want.source != CONDA:
        return pypi.solve(want, runner, for_this_machine=for_this_machine, offline=offline)
    if offline:
        raise _forbidden([want])
    return conda.solve(want, for_this_machine=for_this_machine)


def _forbidden(wants: Sequence[PackageRequest]) -> PrerequisiteError:
    names = ", ".join(dict.fromkeys(want.what for want in wants))
    return PrerequisiteError(
        f"{names} must be fetched, and --offline forbids that. Build once without it, or install what is missing."
    )


def python_in(prefix: Path) -> Path:
    return prefix / ("python.exe" if os.name == "nt" else "bin/python3")


class Fetcher:
    """One build's dealings with the indexes. In a dry run it asks and writes nothing."""

    def __init__(
        self,
        host: str,
        runner: Runner,
        lock: Lock | None = None,
        *,
        offline: bool = False,
        locked: bool = False,
        project: Path = Path(),
    ) -> None:
        """The paths of archives start at `project`."""
        self._project = project
        self._host, self._runner, self._lock = host, runner, lock
        self._offline, self._locked = offline, locked
        self._answers: dict[PackageRequest, Sequence[LockedPackage] | None] = {}

    @property
    def pinned_pythons(self) -> Sequence[str]:
        return self._lock.pythons if self._lock else ()

    @property
    def is_locked(self) -> bool:
        return self._locked

    def must_use_pinned(self, want: PackageRequest) -> bool:
        """Whether the lock's packages are to be used even if the machine has its own."""
        if not (self._locked and self._lock):
            return False
        if want not in self._lock.pins:
            raise UsageError(
                f"--locked is given, and {display(self._lock.path)} does not pin {want.what} for {self._host}. "
                "Name it in the manifest and run `provisor lock`, or leave out --locked.",
                want.where,
            )
        return self._lock.pins[want] is not None

    def can_get(self, want: PackageRequest) -> bool:
        """For what a build can do without."""
        if self._offline:
            return self._known(want) is not None and is_complete(self._entry(want))
        try:
            return self._runner.dry_run or self._packages(want) is not None
        except PrerequisiteError as error:
            self._runner.reporter.warn(error.message)
            return False

    def folder(self, want: PackageRequest) -> Path:
        """Where `fetch` puts it: a conda prefix, a virtual environment, or a folder of unpacked wheels or sources."""
        usual = "env" if want.interpreter else "site"
        return self._entry(want) / {CONDA: "prefix", ARCHIVE: "source"}.get(want.source, usual)

    def packages_of(self, want: PackageRequest) -> Sequence[LockedPackage]:
        """Empty in a dry run, unless it is pinned or was fetched before."""
        return self._known(want) or ()

    def fingerprint(self, want: PackageRequest) -> str:
        """The same for the same names and versions, on any machine and for any Python."""
        return cache_entry("", *(f"{item.name} {item.version}" for item in self._known(want) or ())).name

    def fetch(self, wants: Iterable[PackageRequest]) -> None:
        """An interpreter must come before the wants that name it."""
        wants, reporter = list(wants), self._runner.reporter
        if not self._runner.dry_run and (unsolved := [want for want in wants if self._known(want) is None]):
            with reporter.step("Look for packages"):
                for done, want in enumerate(unsolved):
                    reporter.progress(done, len(unsolved), want.what)
                    self._packages(want)
        by_entry = {self._entry(want): want for want in wants}
        missing = [want for entry, want in by_entry.items() if not is_complete(entry)]
        self._announce([want for want in missing if want.specs])
        for entry, want in () if self._runner.dry_run else by_entry.items():
            try:
                fill_once(entry, partial(self._install, want), reporter, want.what, partial(self._reinstall, want))
            except PrerequisiteError:
                # The index may no longer have what was chosen, so the next build chooses afresh.
                if not self._offline:
                    self._solution(want).unlink(missing_ok=True)
                raise

    def _pinned(self, want: PackageRequest) -> Sequence[LockedPackage] | None:
        return self._lock.pins.get(want) if self._lock else None

    def _known(self, want: PackageRequest) -> Sequence[LockedPackage] | None:
        """The lock's answer, or else the one that an earlier build got, so that a toolchain stays as it was."""
        if want.source == ARCHIVE:
            return solve(want, self._runner, for_this_machine=True)
        if want not in self._answers:
            self._answers[want] = self._pinned(want) if want.specs else ()
            with suppress(OSError, ValueError, TypeError, KeyError):
                if self._answers[want] is None:
                    items = json.loads(self._solution(want).read_bytes())
                    self._answers[want] = [
                        LockedPackage(**item | {"sha256": tuple(item["sha256"])}) for item in items
                    ] or None
                    self._solution(want).touch()
        return self._answers[want]

    def _solution(self, want: PackageRequest) -> Path:
        return cache_entry("solutions", *want.key)

    def _packages(self, want: PackageRequest) -> Sequence[LockedPackage]:
        if (packages := self._known(want)) is None:
            packages = solve(want, self._runner, for_this_machine=want.platform == self._host, offline=self._offline)
            write_text(self._solution(want), json.dumps([asdict(package) for package in packages]))
            self._answers[want] = packages
        return packages

    def _entry(self, want: PackageRequest) -> Path:
        packages = self._known(want)
        pins = want.key if packages is None else [repr(astuple(package)[:4]) for package in packages]
        if want.source in (CONDA, ARCHIVE):
            return cache_entry("toolchains", *pins)
        if want.interpreter is None:
            return cache_entry("wheels", want.platform, *pins)
        return cache_entry("environments", self._interpreter(want), want.python or "", *pins)

    def _interpreter(self, want: PackageRequest) -> str:
        base = want.interpreter
        return str(python_in(self.folder(base)) if isinstance(base, PackageRequest) else base)

    def _to_download(self, want: PackageRequest) -> list[LockedPackage]:
        packages = self._known(want) or ()
        if want.source == ARCHIVE:
            return [item for item in packages if needs_download(want, item)]
        return [item for item in packages if want.source != CONDA or not conda.archive_of(item).is_file()]

    def _announce(self, wants: Sequence[PackageRequest]) -> None:
        if not wants:
            return
        if (
            self._offline
            and not self._runner.dry_run
            and (barred := [want for want in wants if want.source != PYPI and self._to_download(want)])
        ):
            raise _forbidden(barred)
        lines = []
        for want in wants:
            facts = ", ".join(want.specs)
            if want.source == ARCHIVE:
                facts = shown(want.location or "") if is_remote(want) else want.location or ""
            elif (packages := self._known(want)) is not None:
                # The largest package's licence first.
                ordered = sorted(packages, key=lambda item: -item.size)
                licences = "; ".join(dict.fromkeys(item.license or f"see {item.name}'s metadata" for item in ordered))
                size = size_text(sum(item.size for item in self._to_download(want)))
                facts = f"{len(packages)} package{'s' * (len(packages) != 1)}, {size}, under {licences}"
            lines.append(f"  {want.what}, from {want.source_name}: {facts}")
        total = sum(item.size for item in {item for want in wants for item in self._to_download(want)})
        heading = "Would fetch" if self._runner.dry_run else f"Fetching {size_text(total)}"
        self._runner.reporter.note("\n".join([f"{heading} into {cache_dir()}:", *lines]))
        if self._lock and (loose := [want.what for want in wants if self._pinned(want) is None]):
            self._runner.reporter.warn(f"{display(self._lock.path)} does not pin {', '.join(dict.fromkeys(loose))}.")

    def _install(self, want: PackageRequest) -> None:
        packages, folder, reporter = self._packages(want), self.folder(want), self._runner.reporter
        pinned_by = display(self._lock.path) if self._lock and self._pinned(want) else "the index"
        if want.interpreter:
            pypi.make_environment(self._interpreter(want), folder, self._runner)
        if not packages:
            return
        with reporter.step(f"Installing {want.what}"):
            if want.source == CONDA:
                self._download(want, pinned_by)
                conda.install(packages, want.platform, folder)
            elif want.source == ARCHIVE:
                unpack(want, packages[0], folder, self._project, reporter)
            else:
                is_here = want.platform == self._host
                pypi.install(want, packages, folder, self._runner, pinned_by, for_this_machine=is_here)

    def _reinstall(self, want: PackageRequest) -> None:
        """uv links files from its own cache, so what overwrote one here has overwritten it there."""
        with with_environment({"UV_NO_CACHE": "1"}):
            self._install(want)

    def _download(self, want: PackageRequest, pinned_by: str) -> None:
        for package in self._packages(want):
            if conda.archive_of(package).is_file() and not conda.is_intact(package):
                conda.archive_of(package).unlink(missing_ok=True)
        packages = self._to_download(want)
        if packages and self._offline:
            raise _forbidden([want])
        total, done = sum(item.size for item in packages), 0

        def count(size: int) -> None:
            nonlocal done
            done += size
            self._runner.reporter.progress(done // 10**6, max(done, total) // 10**6, "MB")

        conda.download(packages, count, pinned_by)
