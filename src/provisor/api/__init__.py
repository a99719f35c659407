"""The typed functions that compose Provisor's steps. They print nothing, and raise ProvisorError."""

from provisor.api.building import BuildResult, build
from provisor.api.checkup import doctor
from provisor.api.locking import lock
from provisor.api.merging import merge
from provisor.api.options import BuildOptions
from provisor.api.plans import plan
from provisor.api.sdists import sdist
from provisor.api.validation import inspect, validate
from provisor.manifest.model import Waiver
from provisor.planning.model import Selection
from provisor.support.errors import ProvisorError

__all__ = [
    "BuildOptions",
    "BuildResult",
    "ProvisorError",
    "Selection",
    "Waiver",
    "build",
    "doctor",
    "inspect",
    "lock",
    "merge",
    "plan",
    "sdist",
    "validate",
]
