"""Solve, download and install conda-forge's packages with rattler. No conda is needed."""

import hashlib
import json
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar

from provisor.platforms.table import PLATFORMS, Platform
from provisor.support.errors import PrerequisiteError, ProvisorError, WorkError
from provisor.support.files import cache_dir, local_path, replacing, sha256_of
from provisor.support.urls import without_secrets
from provisor.toolchains.mirrors import conda_certificates, conda_channel, conda_proxy_config
from provisor.toolchains.packages import LockedPackage, PackageRequest, UnavailableError

if TYPE_CHECKING:
    from rattler import Client


T = TypeVar("T")
# The virtual packages that are assumed when solving for another machine.
_VIRTUAL_PACKAGES = {
    "linux": {"__unix": "0", "__linux": "4.18", "__glibc": "2.28"},
    "windows": {"__win": "10"},
    "macos": {"__unix": "0", "__osx": "13.0"},
}
_PARALLEL_DOWNLOADS = 4
_ATTEMPTS = 3
_ENVIRONMENT_LOCK = threading.Lock()


def _run_async(work: Coroutine[Any, Any, T]) -> T:
    """Run a rattler coroutine, and wait until its threads have left Python.

    The thread that delivers the result would crash an interpreter that exits at that moment.
    """
    import asyncio

    try:
        return asyncio.run(work)
    finally:
        deadline = time.monotonic() + 1
        while sys._current_frames().keys() - _list_python_threads() and time.monotonic() < deadline:
            time.sleep(0.01)
        time.sleep(0.02)


def _list_python_threads() -> set[int | None]:
    return {thread.ident for thread in threading.enumerate() if not thread.name.startswith("Dummy")}


def _create_client() -> "Client":
    """Create a rattler client with conda's proxy and certificates.

    Provisor's own client cannot replace it: only rattler reads the logins in the keyring and in its credentials file.
    """
    from rattler import Client, Config

    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in conda_proxy_config().items()]
    try:
        config = Config.from_toml("\n".join(["[proxy-config]", *lines]))
    except Exception:  # Its message would quote the proxy's password.
        raise PrerequisiteError("a proxy's address is not a URL. Correct conda's `proxy_servers`.") from None
    certificates = conda_certificates()
    with _ENVIRONMENT_LOCK:
        if certificates is None or "SSL_CERT_FILE" in os.environ:
            return Client.from_config(config)
        # rattler has no option for a CA bundle, and reads this variable only while it creates a client.
        os.environ["SSL_CERT_FILE"] = certificates
        try:
            return Client.from_config(config)
        finally:
            del os.environ["SSL_CERT_FILE"]


@contextmanager
def _translate_errors(doing: str, fix: str) -> Iterator[None]:
    """Turn rattler's errors, which have no common base class, into PrerequisiteError."""
    try:
        yield
    except (ProvisorError, OSError):
        raise
    except Exception as error:
        cause = without_secrets(" ".join(str(error).split())).rstrip(".")
        raise PrerequisiteError(f"could not {doing}: {cause}. {fix}") from None


_NETWORK_FIX = "Check the connection. PROVISOR_CONDA_MIRROR names a mirror of conda-forge."


def solve(want: PackageRequest, *, for_this_machine: bool) -> list[LockedPackage]:
    import rattler
    from rattler.exceptions import InvalidMatchSpecError, SolverError

    if want.platform not in PLATFORMS:
        raise UnavailableError(want, "Provisor fetches nothing for that platform.")
    channel = conda_channel()
    # A spec such as __glibc=2.17 says what the packages must run on, whatever this machine has.
    stated = dict(spec.split("=") for spec in want.specs if spec.startswith("__"))
    given = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
        for name, version in (_VIRTUAL_PACKAGES[want.platform.partition("-")[0]] | stated).items()
    ]
    with _translate_errors(f"look for {want.what} on conda-forge", _NETWORK_FIX):
        try:
            specs = [rattler.MatchSpec(str(spec)) for spec in want.specs if not spec.startswith("__")]
            records = _run_async(
                rattler.solve(
                    [channel],
                    specs,
                    gateway=rattler.Gateway(cache_dir() / "repodata", client=_create_client()),
                    platforms=[rattler.Subdir(Platform(want.platform).conda_subdir), rattler.Subdir("noarch")],
                    virtual_packages=rattler.VirtualPackage.detect() if for_this_machine and not stated else given,
                )
            )
        except (SolverError, InvalidMatchSpecError) as error:
            raise UnavailableError(want, "\n".join(str(error).splitlines()[:6])) from None
    named = {spec.split("=")[0].split()[0] for spec in want.specs}
    packages = []
    for record in sorted(records, key=lambda record: record.name.normalized):
        if not record.sha256:
            raise PrerequisiteError(f"the channel gives no SHA-256 for {record.file_name}. Use another mirror.")
        if want.with_dependencies or record.name.normalized in named:
            file, licence = f"{record.subdir}/{record.file_name}", record.license or ""
            name, version = record.name.normalized, str(record.version)
            packages.append(LockedPackage(name, version, file, (record.sha256.hex(),), record.size or 0, licence))
    return packages


def archive_of(package: LockedPackage) -> Path:
    """Return a package's path in the download cache. A file gets this name only after its hash is verified."""
    return cache_dir() / "downloads" / package.sha256[0][:16] / package.file.rpartition("/")[2]


class _HashingWriter:
    def __init__(self, file: BinaryIO, on_bytes: Callable[[int], None]) -> None:
        self._file, self._on_bytes = file, on_bytes
        self.digest = hashlib.sha256()
        self.size = 0

    def write(self, data: bytes) -> None:
        self._file.write(data)
        self.digest.update(data)
        self.size += len(data)
        self._on_bytes(len(data))


def download(packages: Sequence[LockedPackage], on_bytes: Callable[[int], None], pinned_by: str) -> None:
    """Download the archives that the cache lacks, and reject any whose hash differs from the one in `pinned_by`."""
    import asyncio

    from rattler.package_streaming import download_to_writer

    channel = conda_channel()

    async def receive(package: LockedPackage, client: "Client", partial: Path) -> str:
        attempt = 1
        while True:
            with partial.open("wb") as file:
                sink = _HashingWriter(file, on_bytes)
                try:
                    if folder := local_path(channel):
                        with (folder / package.file).open("rb") as source:
                            shutil.copyfileobj(source, sink)
                    else:
                        await download_to_writer(client, f"{channel}/{package.file}", sink)
                    return sink.digest.hexdigest()
                except Exception:
                    # rattler retries a failed request, but not a connection that drops in the body.
                    if attempt == _ATTEMPTS or not sink.size:
                        raise
            on_bytes(-sink.size)
            attempt += 1

    async def download_one(package: LockedPackage, client: "Client", turns: asyncio.Semaphore) -> None:
        async with turns:
            with _translate_errors(f"download {package.file}", _NETWORK_FIX), replacing(archive_of(package)) as partial:
                if (found := await receive(package, client, partial)) not in package.sha256:
                    raise WorkError(
                        f"{package.file} is refused: its SHA-256 is {found}, and {pinned_by} has "
                        f"{package.sha256[0]}. The file or the pin was changed. Find out which before you go on."
                    )

    async def download_all() -> None:
        client, turns = _create_client(), asyncio.Semaphore(_PARALLEL_DOWNLOADS)
        missing = [item for item in packages if not archive_of(item).is_file()]
        await asyncio.gather(*(download_one(item, client, turns) for item in missing))

    _run_async(download_all())


def is_intact(package: LockedPackage) -> bool:
    return sha256_of(archive_of(package)) in package.sha256


def install(packages: Sequence[LockedPackage], platform: str, prefix: Path) -> None:
    """Link downloaded packages into `prefix`, without running their scripts."""
    import rattler

    records = []
    for package in packages:
        subdir, _, file = package.file.partition("/")
        record = rattler.PackageRecord(package.name, package.version, rattler.BuildString(package.build), 0, subdir)
        archive = archive_of(package)
        records.append(rattler.RepoDataRecord(record, file, archive.as_uri(), archive.parent.as_uri()))
    # Unpacked beside the prefix and then dropped, so that no half-unpacked package outlives a kill.
    unpacked = prefix.with_name("unpacked")
    with _translate_errors(f"install into {prefix}", "Check the free space."):
        _run_async(
            rattler.install(
                records,
                prefix,
                cache_dir=unpacked,
                platform=rattler.Subdir(Platform(platform).conda_subdir),
                execute_link_scripts=False,
                show_progress=False,
            )
        )
    shutil.rmtree(unpacked)
    # conda-forge's gcc has a file of its own that writes this prefix into every binary's search path.
    for builtin in prefix.glob("lib/gcc/*/*/builtin.specs"):
        builtin.with_name("specs").unlink(missing_ok=True)
