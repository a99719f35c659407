"""Rules about what a package says of itself."""

from collections.abc import Iterator

from provisor.audit.artifact import Artifact
from provisor.audit.findings import Severity
from provisor.audit.registry import INSTALLABLE_KINDS, Problem, rule


@rule("name-mismatch", Severity.ERROR, *INSTALLABLE_KINDS)
def names_agree(artifact: Artifact) -> Iterator[Problem]:
    """The file name, the `.dist-info` folder and `METADATA` (or the nuspec) disagree on the name or the
    version, after normalising. It comes of renaming a package after it was built."""
    return artifact.reader.check_names(artifact)


@rule("metadata-invalid", Severity.ERROR, *INSTALLABLE_KINDS)
def metadata_can_be_read(artifact: Artifact) -> Iterator[Problem]:
    """`METADATA`, `WHEEL` or the nuspec is absent or lacks a required field, or a name, a version or a
    requirement in it, or a script's entry point, does not parse. Installers refuse the package."""
    return artifact.reader.check_metadata(artifact)
