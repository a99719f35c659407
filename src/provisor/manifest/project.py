"""The `project` section, which has the fields of pyproject.toml's [project] table."""

from collections.abc import Mapping

from provisor.manifest.section import Section, key
from provisor.manifest.values import (
    DistributionName,
    EntryName,
    EntryPoint,
    Regex,
    RequirementText,
    Script,
    SourcePath,
    Specifier,
    Versionlike,
)


class VersionSource(Section):
    file: SourcePath | None = key(None, "A file that contains the version.")
    pattern: Regex | None = key(None, "Finds the version in `file`. Several groups are joined with dots.")
    git: bool = key(False, "Take the version from the nearest git tag.")
    tag_prefix: str | None = key(None, "What a tag has before the version. By default, `v` or nothing.")


class Person(Section):
    name: str | None = key(None, "The name of a person or a team.")
    email: str | None = key(None, "Their address.")


class Document(Section):
    file: SourcePath | None = key(None, "The file that contains the text.")
    text: str | None = key(None, "The text itself.")
    content_type: str | None = key(None, "Its media type, such as `text/markdown`.")


class Project(Section):
    name: DistributionName = key("", "The name that packages are named after. By default, the folder's.")
    version: Versionlike | VersionSource | None = key(
        None, "A PEP 440 version, or where to read it. By default, from `PKG-INFO`, then from git tags."
    )
    description: str | None = key(None, "One line about the project.")
    readme: SourcePath | Document | None = key(None, "The long description. By default, `README.md`.")
    requires_python: Specifier | None = key(None, "The Pythons that the wheels install on.")
    license: str | Document | None = key(None, "An SPDX expression.")
    license_files: tuple[SourcePath, ...] | None = key(
        None, "Globs for the licence files. By default, `LICEN[CS]E*`, `COPYING*` and `NOTICE*`."
    )
    authors: tuple[Person, ...] = key((), "Who wrote it.")
    maintainers: tuple[Person, ...] = key((), "Who maintains it.")
    keywords: tuple[str, ...] = key((), "Search terms; tags on NuGet.")
    classifiers: tuple[str, ...] = key((), "Trove classifiers.")
    urls: Mapping[str, str] = key(dict, "Links by label. NuGet takes `Homepage` and `Repository` or `Source`.")
    dependencies: tuple[RequirementText, ...] = key((), "What the wheel requires.")
    optional_dependencies: Mapping[DistributionName, tuple[RequirementText, ...]] = key(dict, "Its extras.")
    scripts: Mapping[EntryName, Script] = key(dict, "Console commands, as `name: module:function`.")
    gui_scripts: Mapping[EntryName, Script] = key(dict, "Commands with no console.")
    entry_points: Mapping[EntryName, Mapping[EntryName, EntryPoint]] = key(dict, "Other entry points, by group.")
    import_names: tuple[str, ...] | None = key(None, "The names that the wheel alone provides.")
    import_namespaces: tuple[str, ...] | None = key(None, "The namespaces that it shares.")
    dynamic: tuple[str, ...] = key((), "Fields that `pyproject.toml` leaves to the manifest.")
