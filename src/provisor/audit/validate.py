"""`provisor validate` and `provisor inspect`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from provisor.audit.check import check, examine_all
from provisor.audit.findings import Checks, Report
from provisor.planning.artifacts import kind_of
from provisor.platforms.table import PLATFORMS
from provisor.registry import PACKAGE_KINDS
from provisor.support.errors import UsageError, WorkError
from provisor.support.events import Reporter
from provisor.support.files import display

if TYPE_CHECKING:
    from provisor.manifest.model import Manifest, Waiver
    from provisor.planning.model import Plan


def validate(
    paths: Iterable[Path | str] | Path | str,
    *,
    manifest: Path | str | None = None,
    project: Path | str | None = None,
    resolve: bool = False,
    install: bool = False,
    strict: bool = False,
    waivers: Iterable[Waiver] = (),
    reporter: Reporter | None = None,
) -> Report:
    """Check packages, and folders of them. With a manifest or a project, also check them against its plan.

    `resolve` downloads their dependencies, and `install` runs their code.
    """
    files = _find_packages([paths] if isinstance(paths, str | Path) else paths)
    plan = None
    if manifest or project:
        from provisor.manifest.loader import load_manifest
        from provisor.project.loading import find_project_folder

        folder = Path(project) if project else find_project_folder(Path(manifest or ""))
        loaded = load_manifest(folder, Path(manifest) if manifest else None)
        plan, waivers = _plan_all_platforms(folder, loaded), (*loaded.waivers, *waivers)
    checks = Checks(resolve=resolve, install=install, strict=strict, waivers=tuple(waivers))
    return check(files, plan, checks, reporter or Reporter())


def inspect(path: Path | str, *, reporter: Reporter | None = None) -> dict[str, Any]:
    """Describe a package's contents, platforms and requirements, as `provisor inspect --json` prints them."""
    from provisor.audit.inspection import describe_artifact

    (artifact,) = examine_all([Path(path)], None, reporter or Reporter())
    if error := artifact.first_damage:
        raise WorkError(f"cannot inspect {display(artifact.path)}: {error}. `provisor validate` says more.")
    return describe_artifact(artifact)


def _find_packages(paths: Iterable[Path | str]) -> list[Path]:
    files: dict[Path, Path] = {}
    for path in map(Path, paths):
        found = [path]
        if path.is_dir():
            visible = sorted(item for item in path.iterdir() if not item.name.startswith("."))
            found = [item for item in visible if kind_of(item) and item.is_file()]
            if not found:
                raise UsageError(f"{display(path)} contains no package. Check the path.")
        elif not path.exists():
            raise UsageError(f"there is no {display(path)}. Check the path.")
        for file in found:
            files.setdefault(file.resolve(), file)
    if not files:
        raise UsageError("there is nothing to validate. Give a package, or a folder of them.")
    return list(files.values())


def _plan_all_platforms(folder: Path, manifest: Manifest) -> Plan:
    """Plan for every platform, since the packages may have been built on any host."""
    from provisor.planning.matrix import plan_all
    from provisor.planning.model import PlanOptions, Selection
    from provisor.project.context import gather_context

    manifest = replace(manifest, platforms=(*PLATFORMS, *manifest.custom_platforms))
    context = gather_context(folder, manifest.project, None)
    return plan_all(manifest, Selection(), context, PlanOptions(kinds=PACKAGE_KINDS))
