"""Parses a build's output line by line, for its progress and its first error."""

import re

from provisor.registry import TOOLKITS
from provisor.support.events import Reporter

_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_NINJA_STATUS = re.compile(r"\[(\d+)/(\d+)\] (.*)")
_MAKE_STATUS = re.compile(r"\[\s*(\d+)%\] (.*)")
_CTEST_STATUS = re.compile(r"\s*(\d+)/(\d+) Test\s+#\d+: (.*?) \.*")
_INSTALL_STATUS = re.compile(r"-- (?:Installing|Up-to-date): (?:.*/)?(.*)")
_ERROR = re.compile(
    r"(^|[\s:])(fatal error|error)( [A-Z]+\d+| #\S+)?\s*:|^CMake Error"
    + "".join(f"|^{name} (fatal|error)" for toolkit in TOOLKITS.values() for name in toolkit.tool_names)
    + r"|undefined reference to|multiple definition of|cannot find -l|\*\*\*(Failed|Exception|Timeout|Not Run)"
)
_KILLED = re.compile(r"Killed signal|signal 9|\bKilled$|out of memory|code=137")
_DISK_FULL = re.compile("No space left on device|Disk quota exceeded|not enough space on the disk")
_EXCERPT_LINES = 14


class OutputParser:
    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._after_failed = False
        self._excerpt_open = False
        self._in_unused_list = False
        self._installed = 0
        self.first_error: list[str] = []
        self.failed_command: str | None = None
        """The compiler's own command line, as Ninja reports it."""
        self.out_of_memory = False
        self.out_of_space = False
        self.unused_variables: list[str] = []

    def __call__(self, line: str) -> None:
        line = _COLOUR.sub("", line)
        is_status = self._progress(line)
        if self._after_failed:
            self._after_failed, self.failed_command = False, line
        elif line.startswith("FAILED: ") and self.failed_command is None:
            # A step that printed "error:" and still succeeded is not the cause.
            self._after_failed, self.first_error = True, []
        elif not self.first_error and _ERROR.search(line):
            self.first_error, self._excerpt_open = [line], True
        elif is_status or line.startswith(("ninja: ", "FAILED: ", "-- ")) or len(self.first_error) >= _EXCERPT_LINES:
            self._excerpt_open = False
        elif self._excerpt_open:
            self.first_error.append(line)
        self.out_of_memory |= bool(_KILLED.search(line))
        self.out_of_space |= bool(_DISK_FULL.search(line))

        if "Manually-specified variables were not used" in line:
            self._in_unused_list = True
        elif self._in_unused_list and line.startswith("    "):
            self.unused_variables.append(line.strip())
        elif line:
            self._in_unused_list = False

    def _progress(self, line: str) -> bool:
        if match := _NINJA_STATUS.match(line) or _CTEST_STATUS.match(line):
            self._reporter.progress(int(match[1]), int(match[2]), match[3])
        elif match := _MAKE_STATUS.match(line):
            self._reporter.progress(int(match[1]), 100, match[2])
        elif match := _INSTALL_STATUS.match(line):
            self._installed += 1
            self._reporter.progress(self._installed, 0, match[1])
        return bool(match)
