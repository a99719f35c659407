"""Implements `provisor.sdist`."""

from pathlib import Path

from provisor.manifest.loader import find_manifest, load_manifest
from provisor.packages.sdist.packer import pack_sdist
from provisor.project.context import gather_context
from provisor.support.events import Reporter


def sdist(
    project: Path | str = ".",
    *,
    manifest: Path | str | None = None,
    out: Path | str | None = None,
    build_dir: Path | str | None = None,
    nightly: bool = False,
    reporter: Reporter | None = None,
) -> Path:
    """Write the project's sdist, which serves every flavor, to `out` or else to PROJECT/dist."""
    loaded = load_manifest(Path(project), Path(manifest) if manifest else None)
    folder, reporter = Path(project).resolve(), reporter or Reporter()
    file = Path(manifest or find_manifest(folder) or "").resolve()
    context = gather_context(folder, loaded.project, loaded.nightly if nightly else None)
    into = Path(out or folder / "dist").resolve()
    outputs = [into, *([Path(build_dir).resolve()] if build_dir else [])]
    with reporter.step("Pack the sdist"):
        return pack_sdist(folder, loaded, file, context, into, nightly=nightly, outputs=outputs, reporter=reporter)
