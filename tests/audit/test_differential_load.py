"""Random small wheels. The validator finds an error in exactly those that pip or the system's loader refuses."""

import ctypes
import json
import platform
import random
import re
import sys
from dataclasses import dataclass, field

import pytest
from abi3info import FUNCTIONS

import provisor
from kit import linux_only, members, run, write
from kit.compilers import compile_c, import_library, zig
from kit.packages import wheel

pytestmark = linux_only
MINOR = sys.version_info.minor
FOLDERS = ("demo", "demo/lib", "demo.libs")
MODULE = """
    void *PyModuleDef_Init(void *);
    static struct { long head[5]; const char *name; long rest[7]; } module = {{1}, "ext"};
    void *PyInit_%s(void) { return PyModuleDef_Init(&module); }
"""
THREAD_LOCAL = """
    static __thread char buffer[%d] __attribute__((tls_model("%s")));
    char *get_buffer(void) { return buffer; }
"""
# pip is imported once, and each wheel gets a process of its own.
INSTALL_EACH = """
import json, os, sys
import pip._internal.commands.install
from pip._internal.cli.main import main

codes = []
for path in sys.argv[1:]:
    if not os.fork():
        options = "install -qqq --isolated --no-index --no-deps --no-compile --disable-pip-version-check".split()
        os._exit(main([*options, "--target", os.path.join(os.path.dirname(path), "site"), path]))
    codes.append(os.wait()[1])
print(json.dumps(codes))
"""


def choose(rng, **weights):
    return rng.choices(list(weights), list(weights.values()))[0]


def compare(cases, verdicts):
    """`cases` are wheels with their descriptions, and a verdict is None or why the wheel failed."""
    disagreements = []
    for (path, description), failure in zip(cases, verdicts, strict=True):
        report = provisor.validate(path)
        if report.ok != (failure is None):
            findings = [f"{item.severity} {item.rule}: {item.sentence}" for item in report.findings]
            disagreements.append("\n  ".join([str(path), *description, f"really: {failure or 'loads'}", *findings]))
    assert not disagreements, "\n".join(disagreements)
    assert len(cases) / 4 < verdicts.count(None) < len(cases) * 3 / 4


@dataclass
class Library:
    """How one binary is built. It defines the symbol s<number>, and may use those of the later ones."""

    number: int
    name: str
    folder: str
    search: str
    definition: str
    content: str
    is_data: bool
    is_versioned: bool
    uses: dict[int, str] = field(default_factory=dict)
    extra: str = "nothing"

    def declare(self):
        return f"int s{self.number}" if self.is_data else f"int s{self.number}(void)"

    def define(self):
        return self.declare() + (" = 1;" if self.is_data else " { return 1; }")


def draw_libraries(rng, first_name):
    libraries = [
        Library(
            number,
            f"lib{('one', 'two', 'three')[number - 1]}{rng.choice(['.so', '.so.1'])}" if number else first_name,
            rng.choice(FOLDERS) if number else "demo",
            choose(rng, rpath=9, runpath=9, own_rpath=1, own_runpath=1, none=2),
            choose(rng, plain=20, weak=3, left_out=1, hidden=1, other_version=1, no_version=1, in_sibling=2),
            choose(rng, library=60, absent=2, renamed=2, no_soname=3, empty=1, text=1, program=1, no_dlopen=1),
            rng.random() < 0.3,
            rng.random() < 0.3,
        )
        for number in range(rng.randint(1, 4))
    ]
    for library in libraries:
        later = range(library.number + 1, len(libraries))
        ways = {"linked": 14, "only_linked": 2, "not_linked": 2, "weak": 1}
        library.uses = {number: choose(rng, **ways) for number in later if rng.random() < 0.65}
        library.extra = choose(
            rng, nothing=24, libc=3, python=2, newer_python=1, cxx=1, small_tls=2, large_tls=1, dynamic_tls=2
        )
    if libraries[0].content in ("absent", "renamed"):
        libraries[0].content = "library"
    return libraries


def write_extra(kind):
    newer = (symbol.name for symbol, item in FUNCTIONS.items() if item.added.minor > MINOR)
    # With a Python newer than the list, a name that none has.
    absent = next((name for name in newer if not hasattr(ctypes.pythonapi, name)), "PyFuture_Function")
    if name := {"libc": "getpid", "python": "PyErr_Occurred", "newer_python": absent, "cxx": "_Znwm"}.get(kind):
        return f"int {name}(void); int call_extra(void) {{ return {name}(); }}"
    sizes = {"small_tls": (8, "initial-exec"), "large_tls": (200_000, "initial-exec")}
    return "" if kind == "nothing" else THREAD_LOCAL % sizes.get(kind, (200_000, "global-dynamic"))


def version_flags(folder, library, version):
    script = write(folder, {f"{version}-{library.number}.map": f"{version} {{ global: s{library.number}; }};"})
    return [f"-Wl,--version-script={script}/{version}-{library.number}.map"]


def build_library(folder, library, libraries, source):
    """Return what the wheel has under the library's name. It is linked to healthy builds of the others."""
    if library.content in ("empty", "text"):
        return b"" if library.content == "empty" else b"libreal.so.1\n"
    flags = ["-Wl,--no-as-needed", *[f"-Wl,-soname,{library.name}"] * (library.content != "no_soname")]
    attributes = {"weak": "__attribute__((weak)) ", "hidden": '__attribute__((visibility("hidden"))) '}
    if library.definition not in ("left_out", "in_sibling"):
        source += attributes.get(library.definition, "") + library.define()
    if (sibling := libraries[library.number - 1]).definition == "in_sibling" and sibling is not library:
        source += sibling.define()
    if library.is_versioned and library.definition != "no_version":
        flags += version_flags(folder, library, "V_1" if library.definition == "other_version" else "V_2")
    for number, way in library.uses.items():
        used = libraries[number]
        if way != "only_linked":
            source += f"extern {used.declare()}{' __attribute__((weak))' * (way == 'weak')};"
            source += f"int use{library.number}_{number}(void) {{ return s{number}{'()' * (not used.is_data)}; }}"
        if way in ("linked", "only_linked"):
            if not (healthy := folder / "linked" / used.name).exists():
                versions = version_flags(folder, used, "V_2") if used.is_versioned else []
                compile_c(healthy, used.define(), "native", "-nostdlib", f"-Wl,-soname,{used.name}", *versions)
            flags.append(healthy)
    if library.search != "none":
        up = "/.." * (library.folder.count("/") + 1)
        path = "$ORIGIN" if "own" in library.search else ":".join(f"$ORIGIN{up}/{name}" for name in FOLDERS)
        flags.append(f"-Wl,--{'enable' if 'runpath' in library.search else 'disable'}-new-dtags,-rpath,{path}")
    if library.content == "program":
        source += "int main(void) { return 0; }"
        flags += ["-pie", "-rdynamic", "-Wl,--unresolved-symbols=ignore-all"]
    flags += ["-Wl,-z,nodlopen"] * (library.content == "no_dlopen")
    return compile_c(folder / "built" / library.name, source + write_extra(library.extra), "native", *flags)


def build_linux_wheel(folder, rng):
    is_extension = rng.random() < 0.65
    extension = rng.choice(["ext.abi3.so", f"ext.cpython-3{MINOR}-{platform.machine()}-linux-gnu.so"])
    libraries = draw_libraries(rng, extension if is_extension else "libmain.so")
    entry = MODULE % choose(rng, ext=15, other=1) if is_extension else ""
    files = {}
    for library in (library for library in libraries if library.content != "absent"):
        path = f"{library.folder}/{library.name}{'.2' * (library.content == 'renamed')}"
        files[path] = build_library(folder, library, libraries, "" if library.number else entry)

    opening = "ctypes.CDLL(os.path.join(os.path.dirname(os.path.dirname(__file__)), {!r}){})".format
    first, *others = files
    lines = ["import ctypes, os"]
    if others and rng.random() < 0.3:
        lines.append(opening(rng.choice(others), rng.choice(["", ", ctypes.RTLD_GLOBAL"])))
    last = "from . import ext" if is_extension else opening(first, "")
    is_optional = is_extension and rng.random() < 0.1
    lines += ["try:", f"    {last}", "except ImportError:", "    ext = None"] if is_optional else [last]
    files["demo/__init__.py"] = "\n".join(lines)

    packing = choose(rng, plain=36, data_folder=2, unknown_data_folder=1, newer_python=1)
    if packing.endswith("data_folder"):
        files[f"demo-1.0.data/{'data' if packing == 'data_folder' else 'lib'}/notes.txt"] = "Notes"
    metadata = f"Requires-Python: >=3.{MINOR + (packing == 'newer_python')}"
    tag = f"cp3{MINOR}-cp3{MINOR}-manylinux_{platform.libc_ver()[1].replace('.', '_')}_{platform.machine()}"
    return wheel(folder, files, tag=tag, metadata=metadata), [*map(str, libraries), *lines[1:], packing]


def compare_with_pip_and_dlopen(folder, seeds):
    cases = [build_linux_wheel(folder / str(seed), random.Random(seed)) for seed in seeds]
    codes = json.loads(run(sys.executable, "-c", INSTALL_EACH, *(path for path, _ in cases)).stdout)

    def import_package(site):
        done = run(sys.executable, "-ESBc", "import demo", cwd=site, env={"LD_LIBRARY_PATH": ""}, code=None)
        return (done.stderr.strip().rpartition("\n")[2] or "it crashed") if done.returncode else None

    sites = (path.with_name("site") for path, _ in cases)
    compare(
        cases, ["pip refuses it" if code else import_package(site) for site, code in zip(sites, codes, strict=True)]
    )


def test_the_verdict_is_that_of_pip_and_dlopen(tmp_path):
    compare_with_pip_and_dlopen(tmp_path, range(40))


@pytest.mark.slow
@pytest.mark.parametrize("start", [1000, 2000, 3000, 4000])
def test_differential_with_many_more_wheels(start, tmp_path):
    compare_with_pip_and_dlopen(tmp_path, range(start, start + 150))


WINDOWS = "x86_64-windows-gnu"
# Wine binds a missing import to a stub that ends the process, so each DLL's function calls all that it imports.
LOAD_AND_CALL = """
    void *LoadLibraryExA(const char *, void *, unsigned), *GetProcAddress(void *, const char *);
    void *AddDllDirectory(const void *);
    unsigned SetErrorMode(unsigned);
    unsigned GetFullPathNameW(const void *, unsigned, void *, void *);
    void ExitProcess(unsigned);
    static unsigned short folder[1000];
    void start(void) {
        SetErrorMode(3);
        const void *folders[] = {L"demo", L"demo/lib", L"demo.libs"};
        for (int index = 0; index < 3; index++) {
            GetFullPathNameW(folders[index], 1000, folder, 0);
            AddDllDirectory(folder);
        }
        void *library = LoadLibraryExA("main.dll", 0, 0x1000 /* LOAD_LIBRARY_SEARCH_DEFAULT_DIRS */);
        ExitProcess(library ? ((int (*)(void))GetProcAddress(library, "s0"))() : 1);
    }
"""
LOADED = 42


def build_dll(folder, rng, number, names, description):
    """The DLL exports s<number>, which calls its imports, and may lack one more export that others import."""
    imports = {}
    for other in (other for other in range(number + 1, len(names)) if rng.random() < 0.7):
        spelled = rng.choice([names[other], names[other].upper()])
        imports[spelled] = [f"s{other}", *rng.choice([[], [f"t{other}"], [f"t{other} @7 NONAME"]])]
    if rng.random() < 0.3:
        imports["KERNEL32.dll"] = ["GetTickCount"]
    export = choose(rng, by_name=6, by_ordinal=2, other_ordinal=1, left_out=1)
    content = choose(rng, library=24, absent=1, empty=1, text=1, other_machine=1) if number else "library"
    description.append(f"{names[number]}: {content}, t{number} {export}, imports {imports}")
    if content != "library":
        arm = folder / "arm" / names[number]
        source = f"__declspec(dllexport) int s{number}(void) {{ return 1; }}"
        others = {"absent": None, "empty": b"", "text": b"version 1\n"}
        return others[content] if content in others else compile_c(arm, source, "aarch64-windows-gnu")
    called = [line.split()[0] for lines in imports.values() for line in lines]
    source = "".join(f"int {name}(void);" for name in called) + f"int t{number}(void) {{ return 1; }}"
    source += f"int s{number}(void) {{ {''.join(f'{name}();' for name in called)} return {LOADED}; }}"
    line = {"by_name": "{} @7", "by_ordinal": "{} @7 NONAME", "other_ordinal": "{} @9", "left_out": ""}[export]
    own = write(folder / str(number), {"exports.def": f"EXPORTS\ns{number} @1\n{line.format(f't{number}')}\n"})
    libraries = [import_library(own, dll, *lines) for dll, lines in imports.items()]
    return compile_c(own / names[number], source, WINDOWS, own / "exports.def", *libraries)


def build_windows_wheel(folder, rng):
    names, description = ["main.dll", "one.dll", "two.dll", "three.dll"][: rng.randint(2, 4)], []
    files = {
        f"{rng.choice(FOLDERS) if number else 'demo'}/{name}": build_dll(folder, rng, number, names, description)
        for number, name in enumerate(names)
    }
    files["demo/__init__.py"] = "import ctypes, os\nctypes.CDLL(os.path.join(os.path.dirname(__file__), 'main.dll'))"
    return wheel(folder, files, tag="py3-none-win_amd64"), description


@pytest.mark.slow
def test_differential_with_load_library_under_wine(tmp_path):
    functions = [
        "LoadLibraryExA",
        "GetProcAddress",
        "AddDllDirectory",
        "SetErrorMode",
        "GetFullPathNameW",
        "ExitProcess",
    ]
    kernel = import_library(tmp_path, "KERNEL32.dll", *functions)
    compiled = compile_c(tmp_path / "load.obj", LOAD_AND_CALL, WINDOWS, "-c")
    zig(
        "lld-link", "/entry:start", "/subsystem:console", "/nodefaultlib", f"/out:{tmp_path}/load.exe", compiled, kernel
    )
    env = {"WINEPREFIX": tmp_path / "wine", "WINEDEBUG": "-all", "WINEDLLOVERRIDES": "winedbg.exe=d"}
    cases = [build_windows_wheel(tmp_path / str(seed), random.Random(seed)) for seed in range(60)]
    # Wine takes seconds to start, so one script loads them all, each in a new process.
    script = "@echo off\n"
    for path, _ in cases:
        write(path.with_name("site"), members(path))
        script += f"cd {path.parent.name}\\site\n..\\..\\load.exe\necho code %errorlevel%\ncd ..\\..\n"
    write(tmp_path, {"all.bat": script + "exit 0\n"})
    codes = re.findall(
        r"^code (\S+)", run("wine", "cmd", "/c", "all.bat", cwd=tmp_path, env=env, input="").stdout, re.MULTILINE
    )
    compare(cases, [None if code == str(LOADED) else f"exit code {code}" for code in codes])
