"""The rule about credentials and private keys."""

from collections.abc import Iterator

from provisor.audit.artifact import Artifact
from provisor.audit.findings import Severity
from provisor.audit.registry import ArtifactSet, Problem, release_rule
from provisor.formats.secrets import MAX_SECRET_BYTES, find_secret

_FIX = "Leave it out. If the package was ever shared, revoke the secret."


@release_rule("secret-file", Severity.ERROR)
def no_secret_is_packed(release: ArtifactSet) -> Iterator[tuple[Artifact, Problem]]:
    """A file holds credentials or a private key, which anyone who has the package can read. It is found by its name,
    such as `.env`, `.pypirc`, `.netrc` or `id_rsa`, or by its content. A key or a token inside a file that has another
    purpose is a warning. Certificates, public keys, templates such as `.env.example`, keys among tests and examples,
    and files that the manifest names are not reported."""
    for artifact in release.artifacts:
        for member in artifact.members:
            secret = member.secret if member.size <= MAX_SECRET_BYTES else find_secret(member.path, b"")
            if secret and not _is_named(release, artifact, member.path):
                verb, severity = ("is", None) if secret.is_whole_file else ("contains", Severity.WARNING)
                yield artifact, Problem(member.path, f"{verb} {secret.what}", _FIX, severity)


def _is_named(release: ArtifactSet, artifact: Artifact, path: str) -> bool:
    if release.plan is None:
        return False
    from provisor.manifest.model import Sdist

    sections = [artifact.api.settings(item.cell.settings) for item in artifact.planned if item.cell]
    own = [item.details for item in release.plan.artifacts if item.kind == artifact.kind]
    # Plain archives have everything in one top folder, which the manifest's patterns leave out.
    name = path if artifact.api.is_installable else path.partition("/")[2]
    return any(section.names_file(name) for section in sections) or any(
        isinstance(section, Sdist) and section.names_file(name) for section in own
    )
