"""The sections that say where packages and documentation are published."""

from dataclasses import dataclass

from provisor.manifest.section import Section, key


@dataclass(frozen=True, kw_only=True)
class Publish(Section):
    index: str | None = key(None, "Where wheels are uploaded.")


@dataclass(frozen=True, kw_only=True)
class Docs(Section):
    branch: str = key("gh-pages", "The branch that holds the pages.")
