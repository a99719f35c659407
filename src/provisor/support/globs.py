"""Path patterns, which mean what they would in a .gitignore file."""

import re
import warnings
from collections.abc import Callable, Sequence


def matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    """A test for relative paths with forward slashes. Raises ValueError for a malformed pattern."""
    if not patterns:
        return lambda path: False
    from pathspec import GitIgnoreSpec

    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # What `re` says of "[[]".
        return GitIgnoreSpec.from_lines(patterns).match_file


def is_pattern(text: str) -> bool:
    """Only a negation, a range or an escape can be malformed, so the rest need no slow import."""
    try:
        matcher([text] if re.search(r"[!\[\\]", text) else [])
    except (ValueError, re.error):
        return False
    return True
