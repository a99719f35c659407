"""Random small wheels: the validator reports an error exactly if pip refuses one, its import fails or a script does.

Each wheel supports Python from the running version on, so that this one interpreter can judge it.
"""

import json
import random
import sys
import sysconfig

import pytest
from uv import find_uv_bin

from kit import linux_only, run
from kit.packages import found, wheel

pytestmark = linux_only
MINOR, PLATFORM = sys.version_info.minor, sysconfig.get_platform().replace("-", "_")
INFO, DATA = "demo-1.0.dist-info", "demo-1.0.data"
POINTS, SCRIPT = f"{INFO}/entry_points.txt", "[console_scripts]\ndemo = demo.cli:main\n"
BROKEN = [
    *(b"<<<<<<< HEAD\nx = 1\n=======\n>>>>>>> main\n", b"x = (\n", b"print 'a'\n", b"x = '\xe9'\n", b"x = 1\0\n"),
    *(b"return\n", b"def f(a, a): pass\n", b"  x = 1\n"),
    *(source for minor, source in [(12, b"type X = int\n"), (13, b"def f[T = int](): pass\n")] if minor > MINOR),
]
VALID = [b"", b"match 1:\n    case 1: pass\n", b"# coding: latin-1\nx = '\xe9'\n", b"'''\n<<<<<<< HEAD\n'''\n"]
IMPORTS = ["from . import {}", "import demo.{}", "from .{} import *", "from demo import (\n    {},\n)"]
HARMLESS = [
    {f"{DATA}/data/share/demo/a.txt": "a"},
    {f"{DATA}/headers/a.h": ""},
    {f"{DATA}/scripts/tool": "A file for the shell to source, so it needs no execute permission"},
    {f"{DATA}/purelib/demo/extra.py": ""},
    {"demo/a.data/lib/a.txt": ""},
    {"demo/cli/notes.txt": ""},
    {"demo/templates/app.py": "class {{ name }}: pass"},
    {"demo/tests/__init__.py": "", "demo/tests/bad_syntax.py": "x = ("},
]

# Each fault gives `wheel` its arguments.
FAULTS = {
    "unknown .data folder": {"files": {f"{DATA}/lib/a.txt": ""}},
    "file directly in .data": {"files": {f"{DATA}/a.txt": ""}},
    "file named like a scheme": {"files": {"other.data/data": ""}},
    "file named like .data": {"files": {"weights.data": ""}},
    "file and folder": {"files": {"demo/x": "", "demo/x/y/z.py": ""}},
    "file and folder once spread": {"files": {"demo/x": "", f"{DATA}/platlib/demo/x/y.py": ""}},
    "name too long": {"files": {"demo/" + "a" * 256: ""}},
    "path outside": {"files": {"../a.txt": ""}},
    "second .dist-info": {"after": {"other-1.0.dist-info/": ""}},
    "no WHEEL": {"files": {f"{INFO}/WHEEL": None}},
    "no RECORD": {"after": {f"{INFO}/RECORD": None}},
    "Wheel-Version 2": {"files": {f"{INFO}/WHEEL": "Wheel-Version: 2.0\n"}},
    "WHEEL not UTF-8": {"files": {f"{INFO}/WHEEL": b"Wheel-Version: 1.0\nGenerator: \xe9\n"}},
    "METADATA not UTF-8": {"files": {f"{INFO}/METADATA": b"Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n\n\xe9"}},
    "bad requirement": {"metadata": "Requires-Dist: a >> 1"},
    "Requires-Python excludes the tag": {
        "tag": f"cp3{MINOR}-none-any",
        "metadata": f"Requires-Python: >=3.{MINOR + 1}",
    },
    "ABI of another Python": {"tag": f"cp3{MINOR}-cp3{MINOR + 1}-{PLATFORM}"},
    "ABI for any platform": {"tag": f"cp3{MINOR}-abi3-any"},
    "ABI for any implementation": {"tag": f"py3-abi3-{PLATFORM}"},
    "no section": {"files": {POINTS: "demo = demo.cli:main\n"}},
    "byte order mark": {"files": {POINTS: "\ufeff" + SCRIPT}},
    "entry points not UTF-8": {"files": {POINTS: SCRIPT.encode() + b"# \xe9\n"}},
    "no equals sign": {"files": {POINTS: SCRIPT + "[plugins]\ndemo\n"}},
    "semicolon comment": {"files": {POINTS: SCRIPT + "; A comment\n"}},
    "no function": {"files": {POINTS: SCRIPT.replace(":main", "")}},
    "spaces at the colon": {"files": {POINTS: SCRIPT.replace(":", " : ")}},
    "hyphen in a later extra": {"files": {POINTS: SCRIPT.replace("main", "main [a, b-c]")}},
    "script outside": {"files": {POINTS: SCRIPT + "../a = demo.cli:main\n"}},
    "module absent": {"files": {"demo/cli.py": None}},
    "package absent": {"files": {POINTS: SCRIPT.replace("demo.cli", "absent")}},
    "function absent": {"files": {"demo/cli.py": "def run(): pass\n"}},
    "script's module broken": {"files": {"demo/cli.py": "def main(:\n"}},
}
# The validator is deliberately stricter than pip on these. uv refuses the first kind.
REFUSED_BY_UV = {
    "folder among the scripts": {"files": {f"{DATA}/scripts/a/b": ""}},
    "empty unknown .data folder": {"after": {f"{DATA}/lib/": ""}},
    "script that replaces Python": {"files": {POINTS: SCRIPT + "python = demo.cli:main\n"}},
    "Wheel-Version with no minor": {"files": {f"{INFO}/WHEEL": "Wheel-Version: 1\n"}},
}
# The specification forbids these, or one of two files is lost, though pip does not check.
MALFORMED = {
    "wrong hash": {"after": {"demo/cli.py": "def main(): return 0\n"}},
    "not in RECORD": {"after": {"demo/unlisted.txt": ""}},
    "two files at one path": {"files": {"demo/a.txt": "a", f"{DATA}/purelib/demo/a.txt": "b"}},
}

# pip takes longer to start than to install a wheel, so one process imports it, and forks for each wheel.
_INSTALL = """
import json, os, sys
import pip._internal.commands.install, pip._internal.resolution.resolvelib.resolver
from pip._internal.cli.main import main
codes = []
for path in sys.argv[1:]:
    if not (child := os.fork()):
        options = "--isolated --quiet --no-index --no-compile --ignore-installed --disable-pip-version-check".split()
        os._exit(main(["install", *options, "--prefix", os.path.dirname(path) + "/env", path]))
    codes.append(os.waitpid(child, 0)[1])
print(json.dumps(codes))
"""


def make_wheel(folder, dice, fault, *, is_broken=False):
    """A chain of modules that the package imports, of which one may be broken, and harmless files beside them."""
    chain = ["__init__", *dice.sample(["core", "_impl", "util", "data", "test_tools"], dice.randint(0, 3))]
    files = {"demo/cli.py": "def main(): pass\n", POINTS: SCRIPT, "demo/_future.py": dice.choice(BROKEN)}
    broken = dice.choice(chain) if is_broken else None
    for name, following in zip(chain, [*chain[1:], None], strict=True):
        statement = dice.choice(IMPORTS).format(following) if following else ""
        guarded = "import sys\nif sys.version_info >= (4,):\n    from . import _future" * dice.randint(0, 1)
        files[f"demo/{name}.py"] = (
            dice.choice(BROKEN if name == broken else VALID) + f"{statement}\n{guarded}\n".encode()
        )
    for extra in dice.sample(HARMLESS, dice.randint(0, 3)):
        files |= extra
    tag = dice.choice(["py3-none-any", "py2.py3-none-any", f"cp3{MINOR}-none-any", f"cp3{MINOR}-abi3-{PLATFORM}"])
    options = {"tag": tag, "metadata": f"Requires-Python: >=3.{MINOR}", **fault}
    return wheel(folder, **{**options, "files": files | fault.get("files", {})})


def loads(prefix):
    env = {"PYTHONPATH": sysconfig.get_path("purelib", vars={"base": prefix})}
    commands = [("-c", "import demo"), (prefix / "bin/demo",)]
    return all(run(sys.executable, "-S", *command, env=env, code=None).returncode == 0 for command in commands)


def judge(paths):
    """For each name, whether the validator passes the wheel, and whether it works."""
    codes = json.loads(run(sys.executable, "-c", _INSTALL, *paths.values()).stdout.splitlines()[-1])
    return {
        name: (all(severity != "error" for _, severity in found(path)), code == 0 and loads(path.parent / "env"))
        for (name, path), code in zip(paths.items(), codes, strict=True)
    }


def compare(folder, seed, count):
    dice = random.Random(seed)
    paths = {name: make_wheel(folder / str(index), dice, FAULTS[name]) for index, name in enumerate(FAULTS)}
    for name in (f"{kind}-{index}" for kind in ("healthy", "broken") for index in range(count)):
        paths[name] = make_wheel(folder / name, dice, {}, is_broken=name.startswith("broken"))
    assert judge(paths) == {name: (name.startswith("healthy"),) * 2 for name in paths}


def test_the_verdict_is_that_of_pip_and_python(tmp_path):
    compare(tmp_path, 0, 6)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 7))
def test_differential_with_many_wheels(seed, tmp_path):
    compare(tmp_path, seed, 30)


def test_where_the_validator_is_stricter_than_pip(tmp_path):
    dice, faults = random.Random(0), REFUSED_BY_UV | MALFORMED
    paths = {name: make_wheel(tmp_path / str(index), dice, faults[name]) for index, name in enumerate(faults)}
    assert judge(paths) == dict.fromkeys(faults, (False, True))
    paths["healthy"] = make_wheel(tmp_path / "healthy", dice, {})
    install = (find_uv_bin(), "pip", "install", "--no-config", "--no-cache", "--no-index", "--python", sys.executable)
    for name in (*REFUSED_BY_UV, "healthy"):
        done = run(*install, "--prefix", paths[name].parent / "uv", paths[name], code=None)
        assert (done.returncode == 0) == (name == "healthy"), name
