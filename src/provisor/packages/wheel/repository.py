"""Where wheels and sdists are published: a Python index, or a static one in a folder."""

import re
from collections.abc import Iterator
from pathlib import Path

from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from provisor.manifest.publishing import Destinations
from provisor.packages.interface import PackageRepository
from provisor.publishing.delivery import Destination, resolve_destination
from provisor.publishing.packages import RegistryMetadata, read_metadata_file
from provisor.publishing.python_index import PythonIndex
from provisor.publishing.static_index import StaticIndex
from provisor.publishing.transport import Session
from provisor.support.templates import Templates


class PythonRepository(PackageRepository):
    def read_metadata(self, path: Path, kind: str) -> RegistryMetadata:
        text = read_metadata_file(path, r"[^/]+/PKG-INFO" if kind == "sdist" else r"[^/]+\.dist-info/METADATA")
        fields, _ = parse_email(text)
        needs: set[str] = set()
        extra_needs: set[str] = set()
        for item in map(Requirement, fields.get("requires_dist", ())):
            (extra_needs if re.search(r"\bextra\b", str(item.marker)) else needs).add(canonicalize_name(item.name))
        name, version = canonicalize_name(fields.get("name", "")), fields.get("version", "")
        return RegistryMetadata(
            name=name, version=version, metadata=text, needs=frozenset(needs), extra_needs=frozenset(extra_needs)
        )

    def destinations(
        self, chosen: Destinations, base: Path, templates: Templates, session: Session
    ) -> Iterator[Destination]:
        if chosen.static_index:
            yield StaticIndex(resolve_destination(base, chosen.static_index), templates, session.reporter)
        if chosen.index:
            yield PythonIndex(chosen.index, chosen.check_url, session)
