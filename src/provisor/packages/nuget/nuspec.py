"""What every NuGet package has: the nuspec, a README and the licence."""

import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from provisor.formats.writing import Source
from provisor.manifest.project import Document
from provisor.packages.context import PackContext
from provisor.packages.metadata import license_expression, readme
from provisor.packages.nuget.nupkg import Dependency, nuget_version, write_nupkg
from provisor.project.contents import license_files
from provisor.registry import TOOLKITS
from provisor.support.errors import UsageError
from provisor.support.templates import Templates

_LONGEST_ID = 100


def semver(product: PackContext) -> str:
    return nuget_version(product.context.version, product.project.origins.get("version"))


def check_nuspec(product: PackContext) -> None:
    """Raises now what packing would raise after a long compile."""
    semver(product)
    license_expression(product.project)
    license_files(product.folder, product.project)
    readme(product.project, product.folder)
    identifier = product.cell.nuget_id
    if len(identifier) > _LONGEST_ID or not re.fullmatch(r"\w+([.-]\w+)*", identifier):
        raise UsageError(f'"{identifier}" is not a NuGet id of up to {_LONGEST_ID} characters. Set nuget.id.')


def write_package(
    product: PackContext,
    identifier: str,
    files: Mapping[str, Source],
    groups: Mapping[str, Sequence[Dependency]],
    folder: Path,
    *,
    native: bool,
) -> Path:
    project, cell, version = product.project, product.cell, semver(product)
    licenses: dict[str, Source] = {**license_files(product.folder, project)}
    if not licenses and isinstance(project.license, Document) and project.license.text:
        licenses["LICENSE"] = project.license.text.encode()
    expression = license_expression(project)
    license_file = None
    # nuget.org takes only SPDX's own names in an expression, and only .txt and .md as a licence file.
    if licenses and (expression is None or "LicenseRef-" in expression):
        license_file = next(iter(licenses))
        if not license_file.endswith((".txt", ".md")):
            licenses[f"{license_file}.txt"] = licenses.pop(license_file)
            license_file += ".txt"
    if expression and "LicenseRef-" in expression:
        expression = None

    urls = {re.sub(r"\W", "", label).lower(): url for label, url in project.urls.items()}
    people = [person.name or person.email for person in project.authors or project.maintainers]
    description = (project.description or project.name).strip()
    long_description = readme(project, product.folder)
    page = product.templates.render(
        "README.md",
        id=identifier,
        description=_markdown_text(description),
        rid=cell.platform.rid if native else None,
        providers={name: _markdown_text(item.description) for name, item in cell.providers.items()},
        needs=[
            name
            for toolkit in TOOLKITS.values()
            for libraries in product.runtime.values()
            for library in libraries
            if (name := toolkit.library_name(library.file))
        ],
        **cell.toolkit_versions,
        managed_id=cell.managed_id,
        readme=long_description[0].strip() if long_description and "markdown" in long_description[1] else None,
    )
    nuspec = product.templates.render(
        "package.nuspec",
        id=identifier,
        version=version,
        authors=", ".join(filter(None, people)) or project.name,
        description=description,
        license_expression=expression,
        license_file=license_file,
        homepage=urls.get("homepage"),
        repository=urls.get("repository") or urls.get("source") or urls.get("sourcecode"),
        commit=product.context.commit,
        tags=[
            *(word.replace(" ", "-") for word in project.keywords),
            *(["native"] if native else []),
            *([cell.toolkit.name + cell.toolkit.major] if native and cell.toolkit else []),
        ],
        groups=groups,
    )
    members = {**licenses, **files, "README.md": page, f"{identifier}.nuspec": nuspec}
    return write_nupkg(folder, identifier, version, members, product.timestamp, reporter=product.reporter)


def _markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>&|#])", r"\\\1", " ".join(text.split()))


HEADERS = "build/native/include/"


def build_files(
    templates: Templates, identifier: str, rids: Sequence[str], members: Collection[str]
) -> dict[str, bytes]:
    """The props and the targets. C++ and .NET Framework projects, which need them, are mostly for 64-bit Windows."""
    usual = next((rid for rid in rids if rid == "win-x64"), rids[0])
    imports = {
        rid: sorted(posixpath.basename(name) for name in members if name.startswith(f"build/native/lib/{rid}/"))
        for rid in rids
    }
    values = {
        "id": identifier,
        "prefix": re.sub(r"\W|^(?=\d)", "_", identifier),
        "rid": usual,
        "other_rids": [rid for rid in rids if rid != usual],
        "import_libraries": imports[usual],
        "imports_by_rid": imports,
        "has_own_headers": any(name.startswith("build/native/platforms/") for name in members),
    }
    texts = {kind: templates.render(f"package.{kind}", **values) for kind in ("props", "targets")}
    return {f"{top}/{identifier}.{kind}": text for kind, text in texts.items() for top in ("build", "buildTransitive")}
