"""Build, pack and validate native libraries with hardware back ends, from one manifest."""

from typing import TYPE_CHECKING

from provisor.support.about import __version__

__all__ = [
    "BuildOptions",
    "ProvisorError",
    "Selection",
    "Waiver",
    "__version__",
    "build",
    "doctor",
    "inspect",
    "lock",
    "merge",
    "plan",
    "sdist",
    "validate",
]

if TYPE_CHECKING:
    from provisor.api import (
        BuildOptions,
        ProvisorError,
        Selection,
        Waiver,
        build,
        doctor,
        inspect,
        lock,
        merge,
        plan,
        sdist,
        validate,
    )


def __getattr__(name: str) -> object:
    # Lazy, so that `provisor --help` does not pay for the whole tool.
    if name in __all__:
        from provisor import api

        return getattr(api, name)
    raise AttributeError(f"module 'provisor' has no attribute {name!r}")
