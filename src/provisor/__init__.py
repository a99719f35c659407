"""Build, pack and validate native libraries with hardware back ends, from one manifest."""

from typing import TYPE_CHECKING

from provisor import api
from provisor.support.about import __version__

__all__ = ["__version__"]
__all__ += api.__all__

if TYPE_CHECKING:
    from provisor.api import *  # noqa: F403


def __getattr__(name: str) -> object:
    return api.__getattr__(name)
