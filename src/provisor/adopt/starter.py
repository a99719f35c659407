"""A new project: a C library with a CUDA provider, and a Python package over it."""

import keyword
import sys

from provisor.adopt.reading import module_name
from provisor.support.files import data_dir

# Names that `import` would find elsewhere, or that the project's own folders have.
_TAKEN = {*sys.stdlib_module_names, "test", "tests", "build", "provisor"}


def starter_files(name: str) -> dict[str, str]:
    module = module_name(name).lower()
    if module in _TAKEN or keyword.iskeyword(module) or module[0].isdigit():
        module = f"lib{module}"

    def filled(text: str) -> str:
        # The names hold only letters, digits and ._-, so no file's format needs an escape.
        return text.replace("@name@", name).replace("@module@", module).replace("@MODULE@", module.upper())

    root = data_dir("packaging") / "init" / "starter"
    return {
        filled(path.relative_to(root).as_posix().removesuffix(".in").replace("@dot@", ".")): filled(
            path.read_text(encoding="utf-8")
        )
        for path in sorted(root.rglob("*.in"))
    }
