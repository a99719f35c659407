"""Build, pack and validate native libraries with hardware back ends, from one manifest."""

from importlib import import_module
from typing import TYPE_CHECKING

from provisor import api
from provisor.support.about import __version__

__all__ = ["InitResult", "__version__", "init"]
__all__ += api.__all__

if TYPE_CHECKING:
    from provisor.adopt.initializing import InitResult, init
    from provisor.api import *  # noqa: F403


def __getattr__(name: str) -> object:
    if name in __all__:
        return getattr(api if name in api.__all__ else import_module("provisor.adopt.initializing"), name)
    raise AttributeError(f"module 'provisor' has no attribute {name!r}")
