"""The smallest packages, written with the standard library and none of Provisor's code."""

import base64
import hashlib
import zipfile
from pathlib import Path

import provisor
from provisor.audit.members import ReadOptions
from provisor.audit.reading import read_artifacts
from provisor.support.events import Reporter


def _bytes(content):
    return (
        content.read_bytes() if isinstance(content, Path) else content.encode() if isinstance(content, str) else content
    )


def write_zip(path, files, **settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", **settings) as archive:
        for name, content in files.items():
            if content is not None:
                archive.writestr(name, _bytes(content))
    return path


def wheel(
    folder, files=None, *, name="demo", version="1.0", tag="py3-none-any", metadata="", after=None, hashed="sha256"
):
    """`files` are listed in RECORD, and `after` is laid over them afterwards. None removes a file."""
    stem = f"{name.replace('-', '_')}-{version}"
    pythons, abi, platforms = tag.split("-")
    tags = "".join(
        f"Tag: {python}-{abi}-{platform}\n" for python in pythons.split(".") for platform in platforms.split(".")
    )
    files = {
        f"{name.replace('-', '_')}/__init__.py": "",
        f"{stem}.dist-info/METADATA": f"Metadata-Version: 2.4\nName: {name}\nVersion: {version}\n{metadata}".rstrip(
            "\n"
        )
        + "\nDescription-Content-Type: text/plain\n\nA demonstration.\n" * ("Description-Content-Type" not in metadata),
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: {str(platforms == 'any').lower()}\n{tags}",
        **(files or {}),
    }
    rows = [
        f"{path},{hashed}={base64.urlsafe_b64encode(hashlib.new(hashed, data).digest()).decode().rstrip('=')},{len(data)}\n"
        for path, content in files.items()
        if content is not None and (data := _bytes(content)) is not None
    ]
    files[f"{stem}.dist-info/RECORD"] = "".join(rows) + f"{stem}.dist-info/RECORD,,\n"
    return write_zip(folder / f"{stem}-{tag}.whl", files | (after or {}), compression=zipfile.ZIP_DEFLATED)


def nupkg(folder, files=None, *, name="Demo", version="1.0.0", metadata=""):
    fields = f"<id>{name}</id><version>{version}</version><authors>A</authors><description>D</description>{metadata}"
    nuspec = f'<package xmlns="http://schemas.microsoft.com/packaging/2013/05/nuspec.xsd"><metadata>{fields}</metadata></package>'
    return write_zip(folder / f"{name}.{version}.nupkg", {f"{name}.nuspec": nuspec, **(files or {})})


def found(*paths, **options):
    """The rule and the severity of each error and warning."""
    findings = provisor.validate(paths, **options).findings
    return {(finding.rule, finding.severity.value) for finding in findings if finding.severity != "note"}


def said(rule, *paths, **options):
    """All that one rule says, notes too."""
    findings = provisor.validate(paths, **options).findings
    return "\n".join(f"{item.severity}: {item.sentence} {item.fix}" for item in findings if item.rule == rule)


def errors(*rules):
    return {(rule, "error") for rule in rules}


def warnings(*rules):
    return {(rule, "warning") for rule in rules}


LINUX = "manylinux_2_39_x86_64"
MODULE = "void *PyInit_ext(void) { return 0; }"
"""The source of an extension module, as far as a reader can tell."""


def read_artifact(path):
    return read_artifacts([path], ReadOptions(), Reporter())[0]
