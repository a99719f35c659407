"""Public wheels, pinned by hash in corpus.toml."""

import tomllib
from pathlib import Path

from kit.downloads import from_pypi

_PINS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))["wheel"]


def wheels(group: str) -> list[tuple[str, str]]:
    """The file and the hash of each wheel in one of the groups of corpus.toml, as `from_pypi` takes them."""
    found = [(pin["file"], pin["sha256"]) for pin in _PINS if pin["group"] == group]
    assert found, f"no wheel is in the group {group}"
    return found


def fetch(prefix: str) -> Path:
    """The one pinned wheel whose name starts with `prefix`."""
    found = [pin for pin in _PINS if pin["file"].startswith(prefix)]
    assert len(found) == 1, f"{prefix} matches {[pin['file'] for pin in found]}"
    return from_pypi(found[0]["file"], found[0]["sha256"])
