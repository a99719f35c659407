"""Completes `wheel.backend` from the pyproject.toml in its folder."""

from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from provisor.manifest.decode import decode
from provisor.manifest.model import Backend, CellSettings, Manifest
from provisor.manifest.nodes import parse_toml
from provisor.manifest.section import keys_of
from provisor.manifest.values import dashed, origin
from provisor.support.errors import Location, UsageError
from provisor.support.files import display, read_text

S = TypeVar("S", bound=CellSettings)
# What PEP 517 and pip take for a project that names no backend.
_LEGACY = {"requires": ("setuptools>=40.8.0",), "build_backend": "setuptools.build_meta:__legacy__", "backend_path": ()}


def with_build_systems(manifest: Manifest, project: Path) -> Manifest:
    def completed(settings: S) -> S:
        backend = settings.wheel.backend
        is_patch = settings is not manifest and manifest.wheel.backend is not None
        if backend is None or (is_patch and "source" not in backend.origins):
            return settings
        backend = _completed(backend, project, settings.wheel.origins["backend"])
        return replace(settings, wheel=replace(settings.wheel, backend=backend))

    return replace(completed(manifest), overrides=tuple(map(completed, manifest.overrides)))


def _completed(backend: Backend, project: Path, where: Location) -> Backend:
    folder = project / backend.source
    path = folder / "pyproject.toml"
    if not path.is_file() and not (folder / "setup.py").is_file():
        raise UsageError(
            f"there is no pyproject.toml or setup.py in {display(folder)}. Give wheel.backend.source their folder.",
            origin(backend.source) or where,
        )
    tables = parse_toml(read_text(path), display(path), ("build-system",)) if path.is_file() else {}
    table = tables["build-system"].value if "build-system" in tables else None
    table = {dashed(name): node for name, node in table.items()} if isinstance(table, dict) else {}
    values: dict[str, Any] = dict(_LEGACY)
    for name, item in keys_of(Backend).items():
        if item.attribute in _LEGACY and name in table:
            values[item.attribute] = decode(table[name], item.hint, f"build-system.{name}")
    values = {name: value for name, value in values.items() if getattr(backend, name) is None}
    backend = replace(backend, origins={**dict.fromkeys(values, where), **backend.origins}, **values)
    if (backend.build_backend or "").startswith("provisor."):
        raise UsageError("that project's backend is Provisor, which would run itself. Remove wheel.backend.", where)
    return backend
