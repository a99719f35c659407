"""Messages about flags that do not exist, or that a project refuses."""

import re
from collections.abc import Collection, Iterable, Mapping

_CLOSE = 0.75


def find_close_flag(flag: str, known: Iterable[str]) -> str | None:
    """Return the known flag that `flag` may be a mistyping or a shortening of.

    The words that two flags begin or end with do not count, or --use_mpi would be close to --use_cpu.
    """
    from difflib import SequenceMatcher

    def split(text: str) -> list[str]:
        return re.split("[-_]", text.lstrip("-").lower())

    def score(other: str) -> float:
        ours, theirs = split(flag), split(other)
        if len("".join(ours)) > 2 and "-".join(theirs).startswith("-".join(ours)):
            return _CLOSE + (ours == theirs)
        for end in (0, -1):
            while ours and theirs and ours[end] == theirs[end]:
                del ours[end], theirs[end]
        one, another = "".join(ours), "".join(theirs)
        is_shuffled = sorted(one) == sorted(another)
        return max(SequenceMatcher(None, one, another).ratio(), _CLOSE * is_shuffled)

    best = max(known, key=score, default=None)
    return best if best and score(best) >= _CLOSE else None


def describe_unknown(
    noun: str,
    unknown: Iterable[str],
    known: Collection[str],
    advice: str = "",
    meant: Mapping[str, str] | None = None,
    *,
    quote: str = '"',
) -> str:
    """Return a line for each unknown word, with the close one or that in `meant`. `advice` is for those with none."""
    close = {word: (meant or {}).get(word) or find_close_flag(word, known) for word in unknown}
    lines = [
        f"there is no {noun} {quote}{word}{quote}." + (f' Did you mean "{other}"?' if other else "")
        for word, other in close.items()
    ]
    if advice and not all(close.values()):
        lines = [f"{lines[0]} {advice}"] if len(lines) == 1 else [*lines, advice]
    return "\n  ".join(lines)


def describe_unsupported(flag: str, reason: str) -> str:
    return f"{flag} is not supported: {reason.strip().rstrip('.')}."
