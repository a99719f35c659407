"""Ids that every CI system takes."""

import hashlib
import re
from collections.abc import Container

# The systems stop at 100, and a pipeline's name is put in front.
_LONGEST = 80


def legal_id(text: str, taken: Container[str] = ()) -> str:
    """Lower-case letters, digits and _, which differ from those that are `taken`. `text` starts with a letter."""
    stem = re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")
    if len(stem) > _LONGEST:
        stem = f"{stem[: _LONGEST - 9]}_{hashlib.sha256(text.encode()).hexdigest()[:8]}"
    chosen, number = stem, 1
    while chosen in taken:
        number += 1
        chosen = f"{stem}_{number}"
    return chosen
