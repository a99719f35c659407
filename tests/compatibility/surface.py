"""Describes Provisor's public surface as JSON. record.py stores the descriptions, and the tests compare with them.

Only public names are imported, and no description contains help text, messages or other prose.
"""

import contextlib
import dataclasses
import gc
import inspect
import io
import json
import os
import re
import shutil
import tarfile
import zipfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import jinja2

import provisor
from kit import only, small_project, write
from provisor import backend
from provisor.cli import main
from provisor.support.events import Reporter

RECORDS = Path(__file__).with_name("records")
STORED = Path(__file__).with_name("stored")
EPOCH = "1798192800"
CI_VARIABLES = ("GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY", "TF_BUILD", "GITLAB_CI", "FORCE_COLOR")
PYPROJECT = '[project]\nname = "{}"\nversion = "1.2.3"\ndependencies = ["numpy"]\n'
# The files that planning reads, in place of each example's source tree.
EXAMPLE_SOURCES = {
    "lightgbm": {"pyproject.toml": PYPROJECT.format("lightgbm")},
    "linear": {"python/setup.py": "", "python/linear/version.py": '__version__ = "1.2.3"'},
    "soxr": {"pyproject.toml": PYPROJECT.format("soxr")},
    "tinyrt": {"VERSION_NUMBER": "1.2.3"},
    "wasm": {"VERSION_NUMBER": "1.2.3"},
    "xgboost": {"pyproject.toml": PYPROJECT.format("xgboost"), "README.cpu.rst": "", "README.stub.rst": ""},
}
# A manifest that lists no platform or no CUDA version takes the host's, so those plans name one.
PLANS = [
    "lightgbm --platform linux-x86_64 --flavor cpu",
    "lightgbm --platform linux-x86_64 --flavor cuda --cuda 13.0",
    "linear",
    "soxr --platform linux-x86_64",
    "soxr --platform windows-x86_64",
    "tinyrt",
    "tinyrt --pipeline pull-request --nightly --platform linux-x86_64",
    "wasm",
    "xgboost",
]


@contextlib.contextmanager
def isolated(folder):
    """Work in `folder` with a fixed date, and restore the process's state afterwards."""
    threshold = gc.get_threshold()
    fixed = {"SOURCE_DATE_EPOCH": EPOCH, "GIT_CEILING_DIRECTORIES": str(folder), "COLUMNS": "200", "NO_COLOR": "1"}
    with mock.patch.dict(os.environ, fixed), contextlib.chdir(folder):
        for name in CI_VARIABLES:
            os.environ.pop(name, None)
        try:
            yield
        finally:
            gc.set_threshold(*threshold)


def cli(*args, code=0):
    """Run a command in this process, which is faster than starting one, and return its standard output."""
    out, err = io.StringIO(), io.StringIO()
    # Outside the main thread, `main` installs no signal handlers.
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), ThreadPoolExecutor(1) as pool:
        try:
            returned = pool.submit(main, [str(arg) for arg in args]).result()
        except SystemExit as stop:
            returned = stop.code or 0
    assert returned == code, f"{args}: exit {returned}\n{out.getvalue()}\n{err.getvalue()}"
    return out.getvalue()


def cli_json(*args, code=0):
    return json.loads(cli(*args, "--json", code=code))


def copy_stored(name, folder):
    return Path(shutil.copytree(STORED / name, folder / name))


def copy_example(name, folder):
    manifest = (STORED / f"examples/{name}.yaml").read_bytes()
    return write(folder / name, {"provisor.yaml": manifest, **EXAMPLE_SOURCES[name]})


def unpack_sdist(release, folder):
    """Unpack the project that a stored release was built from."""
    with tarfile.open(STORED / f"release-{release}/demo-{release}.tar.gz") as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive if member.isfile()}
    return write(folder, files) / f"demo-{release}"


def append(path, text):
    path.write_bytes(path.read_bytes() + text.encode())


def write_invalid_wheel(folder):
    path = folder / "invalid-1.0-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("invalid/__init__.py", "")
        archive.writestr("invalid-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: invalid\nVersion: 1.0\n")
        archive.writestr(
            "invalid-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        archive.writestr("invalid-1.0.dist-info/RECORD", "invalid-1.0.dist-info/RECORD,,\n")
    return path


def describe_default(value):
    if value is inspect.Parameter.empty:
        return "required"
    if dataclasses.is_dataclass(value):
        return "default instance" if value == type(value)() else repr(value)
    return repr(dict(value) if isinstance(value, Mapping) else value)


def describe_signature(function):
    fields = dataclasses.fields(function) if dataclasses.is_dataclass(function) else ()
    factories = {field.name: field.default_factory for field in fields if callable(field.default_factory)}
    return {
        "parameters": [
            [name, item.kind.name, describe_default(factories[name]() if name in factories else item.default)]
            for name, item in inspect.signature(function).parameters.items()
        ]
    }


def describe_attributes(instance):
    """List public attributes and methods. A field may become a property. Fields hidden from repr are internal."""
    fields = dataclasses.fields(instance) if dataclasses.is_dataclass(instance) else ()
    hidden = {field.name for field in fields if not field.repr}
    values = {name: getattr(instance, name) for name in dir(instance) if name[0] != "_" and name not in hidden}
    return {
        name: describe_signature(value) if inspect.ismethod(value) else "attribute"
        for name, value in values.items()
        if not inspect.isbuiltin(value)
    }


def describe_exports(folder):
    def describe_module(module):
        values = {name: getattr(module, name) for name in sorted(module.__all__)}
        return {name: describe_signature(item) if callable(item) else "attribute" for name, item in values.items()}

    return {
        "provisor": describe_module(provisor),
        "provisor.backend": describe_module(backend),
        "provisor.cli": {"main": describe_signature(main)},
        "Reporter": describe_attributes(Reporter()),
        "ProvisorError": describe_attributes(provisor.ProvisorError("text")),
    }


def describe_results(folder):
    """List the attributes of the objects that the functions return."""
    tinyrt, project = copy_example("tinyrt", folder), unpack_sdist("1.1.0", folder)
    old, new = copy_stored("release-1.0.0", folder), copy_stored("release-1.1.0", folder)
    write(tinyrt, {".git/HEAD": ""})
    plan, report = provisor.plan(tinyrt), provisor.validate(write_invalid_wheel(folder))
    cell = next(cell for cell in plan.cells if cell.cuda)
    published = provisor.publish(old, static_index=folder / "index", dry_run=True)
    results = {
        "init()": provisor.init(folder / "starter", dry_run=True),
        "plan()": plan,
        "plan().cells[]": cell,
        "validate()": report,
        "validate().artifacts[]": report.artifacts[0],
        "validate().findings[]": report.findings[0],
        "diff()": provisor.diff(old, new),
        "check_release()": provisor.check_release(new, project=project, options=provisor.ReleaseOptions(rebuild=False)),
        "publish()": published,
        "publish().files[]": published.files[0],
        "lock()": provisor.lock(STORED / "locked", check=True),
        "generate_pipelines()": provisor.generate_pipelines(tinyrt, check=True),
        "doctor()[]": provisor.doctor(project)[0],
    }
    values = {
        "platform": cell.platform.name,
        "architectures": [str(item) for item in cell.architectures],
        "providers": list(cell.providers),
        "wheel_names": list(cell.wheel_names),
        **{name: getattr(cell, name) for name in ("id", "flavor", "cuda", "cuda_major", "wheel_name", "nuget_id")},
    }
    return {
        **{name: describe_attributes(item) for name, item in results.items()},
        "values of a cell": json.loads(json.dumps(values)),
    }


def describe_commands(folder):
    """Read each command's positional arguments and flags from its help."""
    found, pending = {}, [()]
    while pending:
        command = pending.pop(0)
        text = cli(*command, "--help").partition("\nexamples:")[0]
        usage = text.partition("\n")[0].split()[2 + len(command) :]
        words = [word for word in usage if word != "[options]"]
        # Only the number of values counts. Their names are prose.
        arguments = [re.sub(r"[A-Z][A-Z_]*", "VALUE", word) for word in words if "|" not in word]
        entry = {
            "arguments": arguments,
            "choices": {name: True for word in words if "|" in word for name in re.findall(r"[\w-]+", word)},
        }
        for invocation in re.findall(r"^  (-\S+(?: \S+)*)", text, re.MULTILINE):
            spellings = invocation.split(", ")
            value = spellings[-1].partition(" ")[2]
            if value.startswith("{"):
                takes = dict.fromkeys(value.strip("{}").split(","), True)
            else:
                many, optional = value.endswith("...]"), value.startswith("[")
                takes = "none" if not value else [["one", "optional"], ["one or more", "any number"]][many][optional]
            entry |= {spelling.split()[0]: takes for spelling in spellings}
        found[" ".join(["provisor", *command])] = entry
        for section in text.split("\n\n")[1:]:
            if re.match(r".*:\n  [a-z]", section) and words[:1] and words[0].isupper():
                pending += [(*command, name) for name in re.findall(r"^  ([a-z][\w-]*)(?:  |$)", section, re.MULTILINE)]
    return found


def describe_manifest_keys(folder):
    """Flatten the schema to the facts about each key. The names in `$defs` are internal."""
    schema, found = json.loads(cli("schema")), {}

    def visit(node, path, parents):
        if not isinstance(node, dict):
            return
        facts = found.setdefault(path or ".", set())
        if (reference := node.get("$ref")) and reference not in parents:
            visit(schema["$defs"][reference.rpartition("/")[2]], path, (*parents, reference))
        types = node.get("type", [])
        facts.update([types] if isinstance(types, str) else types)
        facts.update(f"value {json.dumps(item)}" for item in node.get("enum", []))
        facts.update(
            f"{word} {json.dumps(node[key])}"
            for key, word in (("const", "value"), ("default", "default"))
            if key in node
        )
        for other in (*node.get("anyOf", ()), *node.get("oneOf", ()), *node.get("allOf", ())):
            visit(other, path, parents)
        for name, child in node.get("properties", {}).items():
            key = f"{path}.{name}".lstrip(".")
            visit(child, key, parents)
            if name not in node.get("required", ()):
                found.setdefault(key, set()).add("optional")
        visit(node.get("additionalProperties"), f"{path}.*", parents)
        visit(node.get("items"), f"{path}[]", parents)

    visit(schema, "", ())
    return {path: dict.fromkeys(sorted(facts), True) for path, facts in sorted(found.items())}


def describe_rules(folder):
    return dict(re.findall(r"^([a-z0-9-]+) +(error|warning|note)\b", cli("explain"), re.MULTILINE))


def describe_plans(folder):
    return {line: cli_json("plan", copy_example(line.split()[0], folder), *line.split()[1:]) for line in PLANS}


def list_json_keys(value, path=""):
    """Map the path of each key in a JSON document to the types that it has. Null says nothing about the type."""
    found = {path or ".": {} if value is None else {type(value).__name__: True}}
    children = []
    if isinstance(value, dict):
        children = [(f"{path}.{key}", item) for key, item in value.items()]
    elif isinstance(value, list):
        children = [(f"{path}[]", item) for item in value]
    for child_path, child in children:
        for key, types in list_json_keys(child, child_path).items():
            found[key] = found.get(key, {}) | types
    return found


def describe_json_output(folder):
    project, invalid = unpack_sdist("1.1.0", folder), write_invalid_wheel(folder)
    old, new = copy_stored("release-1.0.0", folder), copy_stored("release-1.1.0", folder)
    packages = {"wheel": only(old, "*.whl"), "nuget": only(old, "*.nupkg"), "sdk": only(old, "*linux*.tar.gz")}
    documents = {
        "plan --why": cli_json("plan", copy_example("tinyrt", folder), "--why"),
        "validate": cli_json("validate", invalid, *packages.values(), code=1),
        "validate --waive": cli_json("validate", invalid, "--waive", "record-missing=A reason"),
        "validate --sarif": json.loads(cli("validate", invalid, "--sarif", code=1)),
        **{f"inspect {kind}": cli_json("inspect", path) for kind, path in packages.items()},
        "inspect CUDA wheel": cli_json("inspect", only(STORED / "cuda", "*.whl")),
        "diff": cli_json("diff", new, old, code=1),
        "release": cli_json("release", new, "--project", project, "--no-rebuild", "--previous", old),
        "publish": cli_json("publish", new, "--static-index", folder / "index"),
    }
    return {
        name: {**{key: document[key] for key in ("format", "$schema") if key in document}, **list_json_keys(document)}
        for name, document in documents.items()
    }


def describe_template_variables(folder):
    """Run the commands that use templates, with each template overridden by its stored copy, and list the variables.

    An undefined name is an error in a template, so this also checks the attributes that the stored copies read.
    """
    found, render = {}, jinja2.Template.render

    def record_render(template, *args, **kwargs):
        found.setdefault(template.name, {}).update(dict.fromkeys(sorted(dict(*args, **kwargs)), True))
        return render(template, *args, **kwargs)

    tinyrt = write(copy_example("tinyrt", folder), {".git/HEAD": ""})
    project = small_project(
        folder / "demo",
        "nuget: {id: Demo}\n",
        "add_executable(tool tool.c)\ninstall(TARGETS tool DESTINATION ${SKBUILD_SCRIPTS_DIR})\n",
        {"tool.c": "int main(void) { return 0; }\n"},
    )
    for root in (tinyrt, project):
        copy_stored("templates", root)
        append(root / "provisor.yaml", "templates: templates\n")
    with mock.patch.object(jinja2.Template, "render", record_render):
        cli("ci", "generate", tinyrt)
        cli("build", project, "--wheel", "--nuget")
        cli("release", project / "dist", "--project", project, "--no-sdist", "--summary", folder / "summary.md")
        cli("publish", project / "dist", "--project", project, "--static-index", folder / "index")
        with contextlib.chdir(project), contextlib.redirect_stderr(io.StringIO()):
            backend.build_editable(str(folder / "editable"))
    return dict(sorted(found.items()))


DESCRIBERS = {
    "exports": describe_exports,
    "results": describe_results,
    "commands": describe_commands,
    "manifest-keys": describe_manifest_keys,
    "rules": describe_rules,
    "plans": describe_plans,
    "json-output": describe_json_output,
    "template-variables": describe_template_variables,
}
