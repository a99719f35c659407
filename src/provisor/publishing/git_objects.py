"""Writes commits straight into git's object store, so that no work tree or index is read or changed."""

import base64
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from provisor.support.environment import with_environment
from provisor.support.errors import UsageError, WorkError
from provisor.support.events import Reporter
from provisor.support.files import display
from provisor.support.process import Command, Outcome, Runner, capture_output
from provisor.toolchains.mirrors import without_secrets

_ID = r"[0-9a-f]{40}(?:[0-9a-f]{24})?"
_FOLDER, _FILE = "40000", "100644"
# Well within the 32,767 characters that Windows allows a command.
_FILES_AT_ONCE = 100
_NO_SUCH_REF = 2


@dataclass(frozen=True)
class TreeEntry:
    mode: str
    id: str

    @property
    def is_folder(self) -> bool:
        return self.mode == _FOLDER


Tree = dict[str, TreeEntry]


class Repository:
    def __init__(self, folder: Path, scratch: Path, token: str = "") -> None:
        """`token` is offered to a remote that is reached over HTTP."""
        self._folder, self._scratch, self._token = folder, scratch, token
        if capture_output("git", "rev-parse", "--git-dir", cwd=folder) is None:
            raise UsageError(f"git finds no repository in {display(folder)}. Run this in a clone of the project.")

    def _run(self, *words: str | Path, env: Mapping[str, str] | None = None) -> tuple[Outcome, list[str]]:
        lines: list[str] = []
        return Runner(Reporter()).run(Command(["git", *words], env or {}, self._folder), lines.append), lines

    def _lines(self, *words: str | Path, env: Mapping[str, str] | None = None) -> list[str]:
        outcome, lines = self._run(*words, env=env)
        if not outcome.ok:
            raise WorkError(f"git {outcome.ending}:\n{self._said(outcome)}\nCheck the repository, and run again.")
        return lines

    def _ids(self, *words: str | Path, env: Mapping[str, str] | None = None) -> list[str]:
        return [line for line in self._lines(*words, env=env) if re.fullmatch(_ID, line)]

    def _said(self, outcome: Outcome) -> str:
        return without_secrets(outcome.tail.replace(self._token, "***") if self._token else outcome.tail)

    def ask(self, *words: str) -> str | None:
        return capture_output("git", *words, cwd=self._folder)

    def tip(self, ref: str) -> str | None:
        return self.ask("rev-parse", "--verify", "--quiet", f"{ref}^{{commit}}")

    def is_checked_out(self, branch: str) -> bool:
        return f"branch refs/heads/{branch}" in self._lines("worktree", "list", "--porcelain")

    def tree(self, commit: str | None) -> Tree:
        """The entries at its top."""
        lines = self._lines("-c", "core.quotePath=true", "ls-tree", "--full-tree", commit) if commit else []
        matches = filter(None, (re.fullmatch(rf'0?(\d+) \w+ ({_ID})\t"?(.*?)"?', line) for line in lines))
        return {
            os.fsdecode(match[3].encode().decode("unicode_escape").encode("latin-1")): TreeEntry(match[1], match[2])
            for match in matches
        }

    def store(self, data: bytes, kind: str = "blob") -> TreeEntry:
        (path := self._scratch / "object").write_bytes(data)
        return TreeEntry(
            _FILE if kind == "blob" else _FOLDER, *self._ids("hash-object", "-w", "--no-filters", "-t", kind, path)
        )

    def store_tree(self, tree: Tree) -> TreeEntry:
        """`git mktree` reads only standard input, so the object is put together here."""
        names = sorted(tree, key=lambda name: os.fsencode(name) + b"/" * tree[name].is_folder)
        rows = (b"%s %s\0%s" % (tree[n].mode.encode(), os.fsencode(n), bytes.fromhex(tree[n].id)) for n in names)
        return self.store(b"".join(rows), "tree")

    def store_files(self, root: Path, files: Sequence[Path]) -> TreeEntry:
        """Byte for byte: no ignore rule, line-end setting or filter applies."""
        ids: list[str] = []
        for start in range(0, len(files), _FILES_AT_ONCE):
            ids += self._ids("hash-object", "-w", "--no-filters", "--", *files[start : start + _FILES_AT_ONCE])
        trees: dict[Path, Tree] = {parent: {} for file in files for parent in file.relative_to(root).parents}
        for file, blob in zip(files, ids, strict=True):
            trees[file.relative_to(root).parent][file.name] = TreeEntry(_FILE, blob)
        for folder in sorted(trees.keys() - {Path()}, reverse=True):
            trees[folder.parent][folder.name] = self.store_tree(trees[folder])
        return self.store_tree(trees[Path()])

    def commit(self, tree: Tree, parents: Sequence[str], message: str) -> str:
        """A CI machine seldom has a name and an address configured."""
        env: dict[str, str] = {}
        for role in ("AUTHOR", "COMMITTER"):
            if self.ask("var", f"GIT_{role}_IDENT") is None:
                env |= {f"GIT_{role}_NAME": "Provisor", f"GIT_{role}_EMAIL": "provisor@localhost"}
        links = [word for parent in parents for word in ("-p", parent)]
        return self._ids("commit-tree", *links, "-m", message, self.store_tree(tree).id, env=env)[0]

    def move(self, branch: str, commit: str, expected: str | None) -> None:
        self._lines("update-ref", "-m", "provisor docs", f"refs/heads/{branch}", commit, expected or "")

    def _talk(self, remote: str, *words: str) -> Outcome:
        """The token travels in the environment, where neither a log nor a list of processes shows it."""
        url = self.ask("remote", "get-url", *(["--push"] if words[0] == "push" else []), remote) or ""
        settings = {}
        if self._token and re.match("https?://", url):
            first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
            login = base64.b64encode(f"x-access-token:{self._token}".encode()).decode()
            # An empty value drops the header that a checkout step may have left.
            for number, value in enumerate(["", f"Authorization: Basic {login}"], first):
                settings[f"GIT_CONFIG_KEY_{number}"] = f"http.{re.sub('(?<=://)[^/]*@', '', url)}.extraHeader"
                settings[f"GIT_CONFIG_VALUE_{number}"] = value
            settings["GIT_CONFIG_COUNT"] = str(first + 2)
        with with_environment(settings):
            return self._run(*words)[0]

    def fetch(self, remote: str, branch: str) -> str | None:
        """The remote's tip of the branch, or None if it has no such branch."""
        ref, tracking = f"refs/heads/{branch}", f"refs/remotes/{remote}/{branch}"
        outcome = self._talk(remote, "ls-remote", "--exit-code", remote, ref)
        if outcome.code == _NO_SUCH_REF:
            return None
        if outcome.ok:
            # A whole clone must stay whole, and a local branch needs the history that joins it to the remote's.
            is_shallow = self.ask("rev-parse", "--is-shallow-repository") == "true"
            depth = ["--depth=1"] if is_shallow and not self.tip(ref) else []
            options = ["--quiet", "--no-tags", "--no-recurse-submodules", *depth]
            outcome = self._talk(remote, "fetch", *options, remote, f"+{ref}:{tracking}")
        if not outcome.ok:
            raise WorkError(f"cannot fetch {branch} from {remote}:\n{self._said(outcome)}\nCheck the remote.")
        return self.tip(tracking)

    def push(self, remote: str, branch: str, commit: str) -> str | None:
        """Never by force. It returns what git said if it failed."""
        options = ["--quiet", "--no-follow-tags", "--recurse-submodules=no"]
        outcome = self._talk(remote, "push", *options, remote, f"{commit}:refs/heads/{branch}")
        return None if outcome.ok else self._said(outcome)
