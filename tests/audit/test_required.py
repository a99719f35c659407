"""Which binaries a package cannot work without, so that their faults are errors."""

import sys

import pytest

import provisor
from kit import linux_only, members, run, write
from kit.compilers import compile_c
from kit.packages import LINUX, MODULE, errors, found, nupkg, said, warnings, wheel
from provisor.audit.usage.python_modules import PythonModules
from provisor.audit.validate import load_artifacts
from provisor.support.events import Reporter

pytestmark = linux_only
MINOR = sys.version_info.minor
TAG, ANY_PYTHON = f"cp3{MINOR}-cp3{MINOR}-linux_x86_64", f"py3-none-{LINUX}"
ERROR, WARNING = errors("library-missing"), warnings("library-missing")
HERE = "import ctypes, glob, os, pathlib, sys\nHERE = os.path.dirname(__file__)\n"
REAL_MODULE = """
    void *PyModuleDef_Init(void *);
    static struct { long head[5]; const char *name; long rest[7]; } module = {{1}, "ext"};
    void *PyInit_ext(void) { return PyModuleDef_Init(&module); }
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Binaries by name. Those called broken need a library that no package has."""
    folder = tmp_path_factory.mktemp("built")

    def build(name, *needs, source="int f(void) { return 1; }", program=False):
        soname = [f"-Wl,-soname,{name}"] * name.startswith("lib")
        flags = (*soname, "-Wl,--no-as-needed", *needs)
        return compile_c(folder / name, source, "native", *flags, program=program)

    absent, dep = build("libabsent.so.1"), build("libdep.so.1")
    return {
        "dep": dep,
        "other": build("libother.so"),
        "user": build("libuser.so", dep),
        "broken": build("libbroken.so", absent),
        "extension": build("ext.so", source=MODULE),
        "user extension": build("user.so", dep, source=REAL_MODULE),
        "broken extension": build("broken.so", absent, source=MODULE),
        "program": build("tool", source="int main(void) { return 0; }", program=True),
        "user program": build("user-tool", dep, source="int main(void) { return 0; }", program=True),
        "broken program": build("broken-tool", absent, source="int main(void) { return 0; }", program=True),
    }


@pytest.fixture
def check(built, tmp_path):
    """What library-missing finds in a wheel. A value in `files` is a name in `built`, or else Python source."""

    def check_wheel(files, **options):
        files = {path: built.get(content, HERE * path.endswith(".py") + content) for path, content in files.items()}
        return {item for item in found(wheel(tmp_path, files, tag=TAG, **options)) if item[0] == "library-missing"}

    return check_wheel


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"demo-1.0.data/scripts/tool": "broken program", "demo/ext.so": "extension", "demo/b": "program"}, ERROR),
        ({"demo/bin/tool": "broken program"}, ERROR),
        ({"demo/bin/tool": "broken program", "demo/bin/other": "program"}, WARNING),
        ({"demo/tests/tool": "broken program"}, WARNING),
        ({"demo/bin/tool": "broken program", "demo/ext.so": "extension"}, WARNING),
        ({"demo/tool": "broken program", "demo/ext.so": "extension", "demo/run.py": "TOOL = HERE + '/tool'"}, ERROR),
        (
            {
                "demo/bin/tool": "broken program",
                "demo/bin/other": "program",
                "demo-1.0.dist-info/entry_points.txt": "[console_scripts]\ntool = demo:main\n",
            },
            ERROR,
        ),
        ({"demo/tool": "user program", "demo/lib/libdep.so.1": "dep"}, ERROR),
        ({"demo/tool": "user program", "demo/lib/libdep.so.1": "dep", "demo/run.py": "V = 'LD_LIBRARY_PATH'"}, set()),
        ({"demo/libbroken.so": "broken"}, ERROR),
        ({"demo/libbroken.so": "broken", "demo/libbroken.so.1": "broken"}, ERROR),
        ({"demo/libbroken.so": "broken", "demo/libother.so": "other"}, WARNING),
        ({"demo/libbroken.so": "broken", "demo/plugins/libother.so": "other"}, ERROR),
        ({"demo/plugins/libbroken.so": "broken", "demo/libother.so": "other"}, WARNING),
        ({"demo/libbroken.so": "broken", "demo/ext.so": "extension"}, WARNING),
    ],
)
def test_programs_and_libraries_by_their_place(files, expected, check):
    assert check(files) == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("ctypes.CDLL(os.path.join(HERE, 'libbroken.so'))", ERROR),
        ("ctypes.cdll.LoadLibrary(f'{HERE}/libbroken.{SUFFIX}')", ERROR),
        ("import cffi\nlib = cffi.FFI().dlopen(HERE + '/libbroken.so')", ERROR),
        ("from .loading import load\nlib = load('broken')", ERROR),
        ("from .loading import load\nlib = load('other')", WARNING),
        ("if sys.platform == 'linux':\n    ctypes.CDLL(HERE + '/libbroken.so')", ERROR),
        ("if os.environ.get('FAST'):\n    ctypes.CDLL(HERE + '/libbroken.so')", WARNING),
        ("try:\n    ctypes.CDLL(HERE + '/libbroken.so')\nexcept OSError:\n    pass", WARNING),
        ("try:\n    ctypes.CDLL(HERE + '/libbroken.so')\nexcept OSError:\n    raise ImportError('no')", ERROR),
        ("def load():\n    return ctypes.CDLL(HERE + '/libbroken.so')", WARNING),
        ("# ctypes.CDLL('libbroken.so')\nNAME = 'libbroken.so'\nctypes.CDLL('libm.so.6')", WARNING),
        ("def f():\n    f()\n    ctypes.CDLL(" + "'a' + " * 2000 + "'b')\nf()", WARNING),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_library_that_is_opened_on_import(source, expected, check):
    files = {"demo/libbroken.so": "broken", "demo/libother.so": "other", "demo/ext.so": "extension"}
    loading = "def load(name):\n    for path in [f'{HERE}/lib{name}.so']:\n        return ctypes.CDLL(path)"
    assert check(files | {"demo/__init__.py": source, "demo/loading.py": loading}) == expected


def test_the_one_library_that_a_wheel_opens_later(check):
    files = {"demo/libbroken.so": "broken", "demo/libother.so": "other"}
    later = "def get_{0}():\n    return ctypes.CDLL(HERE + '/lib{0}.so')\n".format
    assert check(files | {"demo/__init__.py": later("broken")}) == ERROR
    assert check(files | {"demo/__init__.py": later("other")}) == WARNING
    assert check(files | {"demo/__init__.py": later("broken") + "ctypes.CDLL(HERE + '/libother.so')"}) == WARNING


GUARDED = "try:\n    from . import ext\nexcept {}:\n    {}\n".format


@pytest.mark.parametrize(
    ("sources", "expected"),
    [
        ({"__init__": ""}, ERROR),
        ({"__init__": "from . import ext"}, ERROR),
        ({"__init__": GUARDED("ImportError", "ext = None")}, WARNING),
        ({"__init__": GUARDED("(OSError, Exception)", "pass")}, WARNING),
        ({"__init__": GUARDED("ModuleNotFoundError", "pass")}, ERROR),
        ({"__init__": GUARDED("ImportError", "raise RuntimeError('build it')")}, ERROR),
        ({"__init__": GUARDED("ImportError", "sys.exit(1)")}, ERROR),
        ({"__init__": GUARDED("ImportError as error", "raise_build_error(error)")}, ERROR),
        ({"__init__": GUARDED("ImportError", "import ext")}, ERROR),
        ({"__init__": GUARDED("ImportError as error", "failure = error") + "if failure:\n    raise failure"}, ERROR),
        ({"__init__": "import contextlib\nwith contextlib.suppress(ImportError):\n    import demo.ext"}, WARNING),
        ({"__init__": GUARDED("ImportError", "pass"), "other": "def f():\n    from .ext import f"}, ERROR),
        ({"__init__": GUARDED("ImportError", "pass"), "tests/test_it": "import demo.ext"}, WARNING),
        ({"__init__": GUARDED("ImportError", "pass"), "types": "if TYPE_CHECKING:\n    import demo.ext"}, WARNING),
        ({"__init__": GUARDED("ImportError", "pass").replace("ext", "fast"), "fast": "from .ext import *"}, WARNING),
        ({"__init__": "from . import fast", "fast": "from .ext import *"}, ERROR),
    ],
)
def test_an_extension_is_required_unless_every_import_is_guarded(sources, expected, check):
    files = {f"demo/{name}.py": source for name, source in sources.items()}
    assert check(files | {"demo/ext.so": "broken extension"}) == expected


def test_install_accepts_the_failure_of_an_optional_extension(built, tmp_path):
    def package(source):
        return wheel(tmp_path, {"demo/ext.so": built["broken extension"], "demo/__init__.py": source}, tag=TAG)

    assert found(package(GUARDED("ImportError", "pass")), install=True) == warnings("library-missing", "install-import")
    assert found(package(""), install=True) == errors("library-missing", "install-import")


OPEN, IMPORT = "ctypes.CDLL(os.path.join(HERE, 'lib', 'libdep.so.1'))\n", "from . import ext\n"


@pytest.mark.parametrize(
    ("source", "loads"),
    [
        (IMPORT, False),
        (OPEN + IMPORT, True),
        (OPEN, True),
        (IMPORT + OPEN, False),
        (OPEN.replace("libdep.so.1", "libother.so") + IMPORT, False),
        (f"def preload():\n    {OPEN}{IMPORT}", False),
        (f"def preload():\n    {OPEN}preload()\n{IMPORT}", True),
        (f"from . import loading\nloading.preload()\n{IMPORT}", True),
        (f"from . import loading\n{IMPORT}", False),
        (f"try:\n    {OPEN}except OSError:\n    pass\n{IMPORT}", True),
        (f"for path in glob.glob(HERE + '/lib/*.so*'):\n    ctypes.CDLL(path)\n{IMPORT}", True),
        (f"[ctypes.CDLL(str(path)) for path in pathlib.Path(HERE, 'lib').iterdir()]\n{IMPORT}", True),
        (f"class Loader:\n    def load(self):\n        {OPEN}Loader().load()\n{IMPORT}", True),
    ],
)
def test_a_library_that_is_opened_before_the_extension_is_found(source, loads, built, tmp_path):
    files = {
        "demo/__init__.py": HERE + source,
        "demo/loading.py": f"{HERE}def preload():\n    {OPEN}",
        "demo/ext.so": built["user extension"],
        "demo/lib/libdep.so.1": built["dep"],
        "demo/lib/libother.so": built["other"],
    }
    path = wheel(tmp_path, files, tag=TAG)
    site = write(tmp_path / "site", members(path))
    assert (run(sys.executable, "-c", "import demo.ext", cwd=site, code=None).returncode == 0) == loads
    assert found(path) == (set() if loads else ERROR)


def test_install_opens_first_what_a_subpackage_opens_first(built, tmp_path):
    files = {"__init__.py": HERE + OPEN + IMPORT, "ext.so": built["user extension"], "lib/libdep.so.1": built["dep"]}
    path = wheel(tmp_path, {f"demo/sub/{name}": content for name, content in files.items()}, tag=TAG)
    assert found(path, install=True) == set()
    (graph,) = load_artifacts([path], None, Reporter())[0].link_graphs
    assert [item.name for item in graph.roots] == ["libdep.so.1", "ext.so"]
    assert [item.name for item in graph.list_preloaded(graph.roots[1])] == ["libdep.so.1"]


def test_libraries_that_are_opened_in_turn(check):
    files = {"demo/libuser.so": "user", "demo/lib/libdep.so.1": "dep"}
    second = "ctypes.CDLL(HERE + '/libuser.so')\n"
    assert check(files | {"demo/__init__.py": OPEN + second}) == set()
    assert check(files | {"demo/__init__.py": second + OPEN}) == ERROR


def test_musl_does_not_know_a_library_by_its_soname(cc, tmp_path):
    dep = cc("libdep.so.1", "-nostdlib")
    module = cc("ext.so", "-nostdlib", source=MODULE, needs=[dep])
    files = {"demo/__init__.py": HERE + OPEN + IMPORT, "demo/ext.so": module, "demo/lib/libdep.so.1": dep}
    assert found(wheel(tmp_path, files, tag=f"cp312-cp312-{LINUX}")) == set()
    assert found(wheel(tmp_path, files, tag="cp312-cp312-musllinux_1_2_x86_64")) == ERROR


def test_no_dependency_provides_an_absolute_path(cc, tmp_path):
    def package(install_name):
        library = cc("liba.dylib", f"-Wl,-install_name,{install_name}", target="aarch64-macos.11.0")
        source = "int f(void); int g(void) { return f(); }"
        files = {"demo/libb.dylib": cc("libb.dylib", source=source, needs=[library], target="aarch64-macos.11.0")}
        return wheel(tmp_path, files, tag="py3-none-macosx_11_0_arm64", metadata="Requires-Dist: a")

    assert found(package("/opt/homebrew/lib/liba.dylib")) == ERROR
    assert found(package("@rpath/liba.dylib")) == WARNING


def test_a_system_library_that_a_dependency_needs_too(cc, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "index"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    keys = cc("libkeys.so.0")
    module = cc("ext.so", source=MODULE, needs=[cc("libgui.so.6"), keys])
    for number, needs in (("1", []), ("2", [keys])):
        files = {"demo_gui/libgui.so.6": cc("libgui.so.6", needs=needs)}
        wheel(tmp_path / "index", files, name="demo-gui", version=number, tag=ANY_PYTHON)

    def check_with(number):
        path = wheel(tmp_path, {"demo/ext.so": module}, tag=TAG, metadata=f"Requires-Dist: demo-gui=={number}")
        return said("library-missing", path, resolve=True)

    assert check_with("1").startswith("error: demo/ext.so needs libkeys.so.0, which is not in")
    assert check_with("2").startswith("warning: demo/ext.so needs libkeys.so.0, which must come from the user's")


@pytest.mark.parametrize(
    ("name", "expected"),
    [("libbroken.so", ERROR), ("plugins/libbroken.so", WARNING), ("libdemo_providers_fast.so", WARNING)],
)
def test_the_native_libraries_of_a_nuget_package(name, expected, built, tmp_path):
    files = {"libother.so": built["other"], name: built["broken"]}
    assert found(nupkg(tmp_path, {f"runtimes/linux-x64/native/{key}": item for key, item in files.items()})) == expected


def test_a_healthy_wheel_is_not_searched(built, tmp_path, monkeypatch):
    searches = []
    monkeypatch.setattr(PythonModules, "search", lambda _, *words: searches.append(words) or [])
    files = {"demo/ext.so": built["extension"], "demo/libother.so": built["other"], "demo/__init__.py": HERE + IMPORT}
    assert (provisor.validate(wheel(tmp_path, files, tag=TAG)).ok, searches) == (True, [])
    assert not provisor.validate(wheel(tmp_path, files | {"demo/ext.so": built["broken extension"]}, tag=TAG)).ok
    assert searches
