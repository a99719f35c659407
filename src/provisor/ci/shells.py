"""Commands as lines for a runner's shell, in which every word stays one word and means nothing more."""

import re
import shlex
from collections.abc import Iterable

from provisor.ci.model import Expanding

_PLAIN = re.compile(r"[A-Za-z0-9_./][\w./+=-]*|--?[A-Za-z][\w-]*", re.ASCII)


def bash(words: Iterable[str]) -> str:
    def quoted(word: str) -> str:
        if isinstance(word, Expanding):
            return f'"{word}"'
        if "$" in word or "`" in word:
            # Quotes would leave ${{ and $( whole, and GitHub and Azure replace those before the shell starts.
            return re.sub(r"[^\w./=-]", r"\\\g<0>", word)
        return shlex.quote(word)

    return " ".join(map(quoted, words))


def powershell(words: Iterable[str]) -> str:
    """For GitLab's runner, which makes each of a job's variables one of PowerShell's too."""

    def quoted(word: str) -> str:
        if isinstance(word, Expanding):
            return f'"{word}"'
        # PowerShell takes typographic quotes for plain ones.
        return word if _PLAIN.fullmatch(word) else "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"

    return " ".join(map(quoted, words))
