"""Which Pythons can load an extension module."""

import re
from dataclasses import dataclass
from functools import cache

from provisor.formats.binary import Binary

ENTRY_POINTS = ("PyInit_", "PyInitU_", "PyModExport_", "PyModExportU_")
SYMBOL_PREFIXES = ("Py", "_Py")
_SUFFIX = re.compile(
    r"\.(?:(?:cpython-|cp)(?P<version>\d{2,3})(?P<flags>[a-z]*)(?:-[\w-]+)?|abi3t?|(?P<other>(?:pypy|graalpy)[\w-]+))\.(?:so|pyd)$"
)
_PYTHON_DLL = re.compile(r"python(3\d+)(t?)(?:_d)?\.dll", re.IGNORECASE)


@dataclass(frozen=True)
class Interpreter:
    """One CPython ABI."""

    minor: int
    free_threaded: bool = False

    def __str__(self) -> str:
        return f"Python 3.{self.minor}{'t' * self.free_threaded}"


def is_extension(file_name: str, binary: Binary) -> bool:
    if binary.kind != "library" or not file_name.endswith((".so", ".pyd")):
        return False
    module = file_name.partition(".")[0]
    # A library such as libtorch_python may contain the entry point of a module that has another name.
    has_entry = any(prefix + module in binary.exports for prefix in ENTRY_POINTS)
    return has_entry or file_name.endswith(".pyd") or bool(_SUFFIX.search(file_name))


def parse_abi_tag(abi: str) -> Interpreter | None:
    match = re.fullmatch(r"cp3(\d{1,3})([a-z]*)", abi)
    return Interpreter(int(match[1]), "t" in match[2]) if match else None


def find_interpreters(file_name: str, binary: Binary) -> set[Interpreter]:
    """Return the CPython ABIs that the module's file name and its linked DLL imply. They should be the same."""
    named = _SUFFIX.search(file_name)
    tags = [f"cp{named['version']}{named['flags']}"] if named and named["version"] else []
    tags += [f"cp{match[1]}{match[2]}" for need in binary.needs if (match := _PYTHON_DLL.fullmatch(need.name))]
    return set(filter(None, map(parse_abi_tag, tags)))


def is_for_another_implementation(file_name: str) -> bool:
    return bool((match := _SUFFIX.search(file_name)) and match["other"])


@cache
def load_stable_symbols() -> dict[str, int]:
    """Return each symbol of the stable ABI, with the minor version that added it."""
    from abi3info import DATAS, FUNCTIONS

    return {symbol.name: item.added.minor for table in (FUNCTIONS, DATAS) for symbol, item in table.items()}
