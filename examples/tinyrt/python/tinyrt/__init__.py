"""A small inference runtime for multilayer perceptrons."""

import warnings
from array import array
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import NamedTuple

# Provisor generates these two modules when it packs the wheel.
from . import _provider_loader
from ._build_info import __version__

_provider_loader.preload("cpu")  # On Windows, this lets the extension find the core library.

from .capi import _tinyrt  # noqa: E402

__all__ = ["InferenceSession", "Layer", "ProviderWarning", "__version__", "core_version", "providers"]

core_version = _tinyrt.version
providers = tuple(_provider_loader.PROVIDERS)
"""Those in this wheel, and in the split layout those whose wheels are installed."""
Rows = Sequence[Sequence[float]]


class Layer(NamedTuple):
    weights: Rows
    """One row for each output."""
    bias: Sequence[float]
    relu: bool = False


class ProviderWarning(RuntimeWarning):
    """A session runs on another provider than its first choice."""


def _packed(rows: Rows, width: int) -> bytes:
    if any(len(row) != width for row in rows):
        raise ValueError(f"every row needs {width} values")
    return array("f", chain.from_iterable(rows)).tobytes()


class InferenceSession:
    """A model on the first of `providers` that takes it: by default all of the package's, the CPU last."""

    def __init__(self, layers: Sequence[Layer], providers: Sequence[str] = providers[::-1]) -> None:
        if not layers or any(len(layer.bias) == 0 or len(layer.weights) != len(layer.bias) for layer in layers):
            raise ValueError("a model needs layers, each with one bias for each row of weights")
        if any(len(after.weights[0]) != len(before.bias) for before, after in pairwise(layers)):
            raise ValueError("a layer's inputs do not match the outputs of the one before it")
        self._inputs, self._outputs = len(layers[0].weights[0]), len(layers[-1].bias)
        packed = tuple(
            (_packed(weights, len(weights[0])), _packed([bias], len(bias)), relu) for weights, bias, relu in layers
        )
        self.skipped: dict[str, str] = {}
        """Why each provider before the one in use was passed over."""
        self.provider = next((name for name in providers if self._start(packed, name)), None)
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in self.skipped.items())
        if self.provider is None:
            raise RuntimeError(f"no provider can run the model:{reasons}")
        if reasons:
            warnings.warn(f"running on {self.provider}, because:{reasons}", ProviderWarning, stacklevel=2)

    def _start(self, layers: tuple[tuple[bytes, bytes, bool], ...], name: str) -> bool:
        try:
            problems = _provider_loader.problems(name)
        except _provider_loader.ProviderError as error:
            self.skipped[name] = str(error)
            return False
        try:
            self._session = _tinyrt.create(layers, name)
        except RuntimeError as error:
            # The plugin says what stopped it; the loader says how to get what is missing.
            self.skipped[name] = "\n    ".join([str(error), *problems])
        return name not in self.skipped

    def run(self, rows: Rows) -> list[list[float]]:
        values = array("f", _tinyrt.run(self._session, _packed(rows, self._inputs)))
        return [values[start : start + self._outputs].tolist() for start in range(0, len(values), self._outputs)]
