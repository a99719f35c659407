"""`provisor merge`: gathers what separate builds packed into one folder."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

from provisor.audit.reading import kind_of
from provisor.manifest.model import NuGet
from provisor.packages.nuget.merge import merge_packages
from provisor.project.loading import load_optional_project, project_templates
from provisor.support.errors import UsageError
from provisor.support.events import Reporter
from provisor.support.files import deliver, display, walk_files


def merge(
    paths: Iterable[Path | str],
    out: Path | str,
    *,
    manifest: Path | str | None = None,
    project: Path | str | None = None,
    reporter: Reporter | None = None,
) -> tuple[Path, ...]:
    """Copies the packages in `paths`, at any depth, to `out`. NuGet packages of one name become one."""
    out, files = Path(out), []
    for path in map(Path, paths):
        if not path.exists():
            raise UsageError(f"there is no {display(path)}. Check the path.")
        found = [
            file for file in (walk_files(path) if path.is_dir() else [path]) if kind_of(file) and file.name[0] != "."
        ]
        # With `merge . --out dist`, an earlier result is no input.
        is_above = path.resolve() in out.resolve().parents
        files += [file for file in found if not (is_above and file.resolve().is_relative_to(out.resolve()))]
    if not files:
        raise UsageError("there is no wheel, NuGet package or archive to merge. Check the paths.")
    folder, loaded = load_optional_project(project, manifest)
    limit = int((loaded.nuget if loaded else NuGet()).split_above)
    out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=out, prefix=".merge-") as name:
        scratch = Path(name)
        merged = merge_packages(files, scratch, project_templates(folder, loaded), limit, reporter or Reporter())
        for path in merged:
            if path.parent != scratch:
                shutil.copyfile(path, scratch / path.name)
        deliver((scratch / path.name, out / path.name) for path in merged)
    return tuple(out / path.name for path in merged)
