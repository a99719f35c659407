"""The manual's code blocks, and the commands in them."""

import re
import shlex
from dataclasses import dataclass

from kit import ROOT, run
from provisor.cli.app import whole_parser

README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]


@dataclass(frozen=True)
class Typed:
    line: str
    shown: tuple[str, ...] = ()
    """The lines that the page says it prints."""

    @property
    def words(self):
        return shlex.split(self.line, comments=True)

    def run(self, folder, **settings):
        done = run("bash", "-e", "-c", self.line, cwd=folder, **settings)
        printed = [line.strip() for line in (done.stderr + done.stdout).splitlines()]
        for line in self.shown:
            pattern = ".*".join(map(re.escape, line.strip().split("...")))
            assert any(re.fullmatch(pattern, said) for said in printed), f"{line}\n{done.stderr}{done.stdout}"
        return done


def blocks(page):
    """Each block's language and text."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


def commands_in(language, text):
    if language == "sh":
        return [Typed(line) for line in text.replace("\\\n", " ").splitlines() if line and not line.startswith("#")]
    runs = [part.splitlines() for part in re.split(r"^\$ ", text, flags=re.M)[1:]]
    return [Typed(line, tuple(shown)) for line, *shown in runs]


def commands(page):
    return [command for block in blocks(page) for command in commands_in(*block)]


def parse(line):
    """Reads the `provisor` command in a line of shell as Provisor would, and runs nothing."""
    parser, words = whole_parser(), shlex.split(re.search(r"provisor ([^>)|]*)", line)[1], comments=True)
    while parser.commands:
        parser = parser.commands[words.pop(0)]
    if "--use_openvino" in words:  # tinyrt's own provider, which only its manifest knows.
        parser.add_argument("--use_openvino", action="store_true")
    return parser.read(words)
