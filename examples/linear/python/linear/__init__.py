"""Dot products on the processor and the GPU."""

import sys

from ._ext import cublas_major, dot, gpu_absolute_dot
from ._ext import version as library_version
from .version import __version__

__all__ = ["__version__", "cublas_major", "dot", "gpu_absolute_dot", "library_version"]


def main() -> None:
    sys.stdout.write(f"{library_version()}\n")
