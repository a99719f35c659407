"""`provisor init`."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from provisor.adopt.draft import Leftover
from provisor.adopt.existing import draft_for
from provisor.adopt.layout import SCHEMA_FILE, manifest_text
from provisor.adopt.metadata import usable_name
from provisor.adopt.starter import starter_files
from provisor.manifest.loader import FILE_NAMES, load_manifest
from provisor.manifest.schema import json_schema
from provisor.support.errors import UsageError
from provisor.support.files import data_dir, display

_MANIFEST = FILE_NAMES[0]
# What a repository that was just made on a hosting site holds.
_NO_PROJECT = re.compile(r"\..*|(README|LICEN[CS]E|COPYING)(\..*)?|Thumbs\.db|desktop\.ini", re.I)


@dataclass(frozen=True, kw_only=True)
class InitResult:
    folder: Path
    name: str
    is_new: bool
    """The folder was empty, and got a whole project."""
    manifest: str
    """The text of provisor.yaml."""
    flavors: tuple[str, ...]
    written: tuple[str, ...]
    """From the project's folder. In a dry run, what would be written."""
    kept: tuple[str, ...]
    """The files that were there already, and are left as they were."""
    leftovers: tuple[Leftover, ...]

    def to_json(self) -> dict[str, object]:
        return {"format": 1, **asdict(self), "folder": str(self.folder)}


def init(project: Path | str = ".", *, name: str | None = None, dry_run: bool = False) -> InitResult:
    """Writes a manifest for the project in a folder or, if the folder is empty or missing, a new project.

    No file is overwritten, and after an error none has been added.
    """
    folder = Path(os.path.abspath(project))  # noqa: PTH100 - a link keeps its own name.
    if os.path.lexists(folder) and not folder.is_dir():
        raise UsageError(f"{display(folder)} is not a folder. Give the project's folder.")
    if name is not None and usable_name(name) != name:
        raise UsageError(
            f'"{name}" is not a package name. Use letters, digits, ., - and _, as in "{usable_name(name)}".'
        )
    for present in (folder / file for file in FILE_NAMES if os.path.lexists(folder / file) and not dry_run):
        raise UsageError(
            f"{display(present)} is there already, and init overwrites nothing. Move it away, or add --dry-run to "
            "see what init would write."
        )
    is_new = not folder.exists() or all(_NO_PROJECT.fullmatch(path.name) for path in folder.iterdir())
    draft = None if is_new else draft_for(folder, name)
    files = {_MANIFEST: manifest_text(draft)} if draft else starter_files(name or usable_name(folder.name))
    files["build.py"] = (data_dir("packaging") / "init" / "build.py.in").read_text(encoding="utf-8")
    files[SCHEMA_FILE] = json.dumps(json_schema(), indent=2) + "\n"

    # pyproject.toml is the one part that can still be wrong, and its errors must come before any file is written.
    with TemporaryDirectory() as scratch:
        Path(scratch, _MANIFEST).write_text(files[_MANIFEST], encoding="utf-8")
        loaded = load_manifest(Path(scratch) if is_new else folder, Path(scratch, _MANIFEST))
    kept = tuple(file for file in files if os.path.lexists(folder / file))
    # The manifest is last, so it is there only if the others are.
    new = {file: files[file] for file in sorted(files, key=lambda file: (file == _MANIFEST, file)) if file not in kept}
    if not dry_run:
        _add_all(folder, new)
    return InitResult(
        folder=folder,
        name=str(loaded.project.name),
        is_new=is_new,
        manifest=files[_MANIFEST],
        flavors=tuple(map(str, loaded.flavors)),
        written=tuple(new),
        kept=kept,
        leftovers=tuple(draft.leftovers) if draft else (),
    )


def _add_all(folder: Path, files: Mapping[str, str]) -> None:
    with ExitStack() as undo:
        for name, text in files.items():
            path = folder / name
            for parent in reversed([parent for parent in path.parents if not parent.exists()]):
                parent.mkdir()
                undo.callback(_remove_if_empty, parent)
            _add(path, text)
            undo.callback(path.unlink, missing_ok=True)
        undo.pop_all()


def _add(path: Path, text: str) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_text(text, encoding="utf-8", newline="\n")
        if text.startswith("#!"):
            partial.chmod((mode := partial.stat().st_mode) | (mode & 0o444) >> 2)
        try:
            # Unlike a rename, this fails if the file has appeared in the meantime.
            path.hardlink_to(partial)
        except OSError:
            if os.path.lexists(path):
                raise
            partial.rename(path)  # The file system has no links.
    finally:
        partial.unlink(missing_ok=True)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
