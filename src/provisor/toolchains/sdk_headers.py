"""Check that the wheels of an SDK have its headers, before anything large is downloaded."""

from collections.abc import Iterable

from provisor.manifest.model import Sdk
from provisor.support.errors import PrerequisiteError
from provisor.toolchains import sdks
from provisor.toolchains.fetching import Fetcher
from provisor.toolchains.packages import PackageRequest
from provisor.toolchains.resolver import ToolchainSelection


def check_sdk_headers(selections: Iterable[ToolchainSelection], fetcher: Fetcher) -> None:
    """Raise if an SDK that comes from PyPI lacks a header. An installed one was checked when it was found."""
    checked = set()
    for name, (sdk, request) in (item for selection in selections for item in selection.sdks.items()):
        if sdk.headers and isinstance(request, PackageRequest) and (request, sdk.headers) not in checked:
            checked.add((request, sdk.headers))
            _check_wheels(name, sdk, request, fetcher)


def _check_wheels(name: str, sdk: Sdk, request: PackageRequest, fetcher: Fetcher) -> None:
    files = fetcher.list_wheel_files(request)
    if files is None or not (missing := sdks.list_missing_in_wheels(sdk, files)):
        return
    message = (
        f"{name} needs {', '.join(missing)}, which neither an installation on this machine nor "
        f"{', '.join(request.specs)} from PyPI has. {sdks.how_to_get(name, sdk)}"
    )
    if not fetcher.runner.dry_run:
        raise PrerequisiteError(message, sdk.origins.get("headers"))
    fetcher.runner.reporter.warn(message)
