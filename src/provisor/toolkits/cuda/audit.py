"""What a package says about CUDA, in its name and its dependencies."""

from provisor.audit.artifact import Artifact
from provisor.toolkits.cuda.libraries import majors_named_in, wheel_majors


def installed_majors(artifact: Artifact, *, with_extras: bool) -> set[int]:
    """The CUDA majors of the NVIDIA wheels that it depends on."""
    requirements = [item for item in artifact.requirements if with_extras or not artifact.is_optional(item)]
    return {major for requirement in requirements for major in wheel_majors(requirement)}


def stated_majors(artifact: Artifact) -> set[int]:
    """The CUDA majors that a user can tell from its name, version, dependencies or extras."""
    words = [artifact.name or artifact.path.name, artifact.version or "", *artifact.metadata.get("provides_extra", ())]
    words += [requirement.name for requirement in artifact.requirements]
    if nuspec := artifact.nuspec:
        words += [nuspec.description, nuspec.tags, *(item.id for group in nuspec.groups.values() for item in group)]
    return majors_named_in(" | ".join(words)) | installed_majors(artifact, with_extras=True)
