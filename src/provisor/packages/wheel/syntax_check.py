"""Finds syntax errors for a given version of Python with ruff, whose verdict does not depend on the running Python.

It is also about five times as fast as `ast`, and a source that overflows its stack ends only its process.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from provisor.packages.wheel.source_text import decode_source
from provisor.support.errors import PrerequisiteError
from provisor.support.files import writing_to
from provisor.support.process import capture_output

KNOWN_MINORS = range(7, 16)
"""The versions of Python 3 whose grammar ruff has."""
# The errors of CPython's compiler that ruff reports under a lint rule's code, such as `return` outside a function.
_COMPILER_RULES = "F404,F406,F407,F622,F701,F702,F704,F706,F707,PLE0115,PLE0117,PLE0118,PLE1142,PLE1700"
_MAX_BYTES = 4 << 20
_MAX_FAILED_RUNS = 40


@dataclass(frozen=True)
class SyntaxFault:
    line: int | None
    message: str
    is_certain: bool = True


def find_syntax_faults(sources: Iterable[tuple[str, bytes, int]]) -> dict[str, SyntaxFault]:
    """Return the first fault of each named source that has one, in the minor version of Python 3 given with it."""
    faults: dict[str, SyntaxFault] = {}
    names: dict[str, str] = {}
    with TemporaryDirectory(prefix="provisor-", ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch)
        for name, source, minor in sources:
            try:
                text = decode_source(source, minor).encode(errors="replace")
            except SyntaxError as error:
                faults[name] = SyntaxFault(error.lineno, error.msg)
            except LookupError:
                faults[name] = SyntaxFault(1, "it declares an encoding that Python does not have", is_certain=False)
            else:
                if text and len(text) <= _MAX_BYTES:
                    file = f"{len(names)}.py3{minor}.py"
                    names[file] = name
                    with writing_to(folder):
                        (folder / file).write_bytes(text)
        found = _check_files(folder, list(names)) if names else {}
    return faults | {names[file]: fault for file, fault in found.items()}


def _check_files(folder: Path, files: Sequence[str]) -> dict[str, SyntaxFault]:
    if (faults := _run_ruff(folder, ["."])) is not None:
        return faults
    (folder / "empty.py").touch()
    if _run_ruff(folder, ["empty.py"]) is None:
        raise PrerequisiteError("cannot run ruff, which checks the syntax of Python modules. Install Provisor again.")
    # Some source ends the parser. Batches are halved until it is found, so that the others are still checked.
    faults, failures = {}, 0
    batches = [files[start : start + 512] for start in range(0, len(files), 512)]
    while batches:
        batch = batches.pop()
        if (found := _run_ruff(folder, batch)) is not None:
            faults |= found
        elif (failures := failures + 1) > _MAX_FAILED_RUNS or len(batch) == 1:
            faults |= dict.fromkeys(batch, SyntaxFault(None, "the parser gave up on it", is_certain=False))
        else:
            batches += [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
    return faults


def _run_ruff(folder: Path, files: Sequence[str]) -> dict[str, SyntaxFault] | None:
    from ruff import find_ruff_bin

    try:
        ruff = find_ruff_bin()
    except FileNotFoundError:
        return None
    report = folder / "report.jsonl"
    isolation = ("--isolated", "--no-cache", "--ignore-noqa", "--no-respect-gitignore", "--exit-zero")
    versions = ", ".join(f'"*.py3{minor}.py" = "py3{minor}"' for minor in KNOWN_MINORS)
    rules = ("--select", _COMPILER_RULES, "--config", f"per-file-target-version = {{{versions}}}")
    output = ("--output-format", "json-lines", "--output-file", report)
    if capture_output(ruff, "check", *isolation, *rules, *output, *files, cwd=folder) is None:
        return None
    faults: dict[str, SyntaxFault] = {}
    with report.open("rb") as lines:
        for item in map(json.loads, lines):
            fault = SyntaxFault((item["location"] or {}).get("row"), item["message"])
            faults.setdefault(Path(item["filename"]).name, fault)
    return faults
