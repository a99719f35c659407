"""The PEP 517 and PEP 660 hooks: `build-backend = "provisor.backend"`. They run in the project's folder."""

from collections.abc import Mapping, Sequence

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

ConfigSettings = Mapping[str, str | Sequence[str]] | None


def get_requires_for_build_wheel(config_settings: ConfigSettings = None) -> list[str]:
    """Require nothing: Provisor keeps CMake, Ninja and toolchains in its cache, where they outlast one build."""
    return []


get_requires_for_build_editable = get_requires_for_build_sdist = get_requires_for_build_wheel


# Each hook runs in a process of its own, so those above do not pay for importing the tool.
def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: ConfigSettings = None) -> str:
    from provisor.backend import hooks

    return hooks.prepare_metadata(metadata_directory, config_settings, editable=False)


def prepare_metadata_for_build_editable(metadata_directory: str, config_settings: ConfigSettings = None) -> str:
    from provisor.backend import hooks

    return hooks.prepare_metadata(metadata_directory, config_settings, editable=True)


def build_wheel(
    wheel_directory: str, config_settings: ConfigSettings = None, metadata_directory: str | None = None
) -> str:
    from provisor.backend import hooks

    return hooks.build_wheel(wheel_directory, config_settings, metadata_directory, editable=False)


def build_editable(
    wheel_directory: str, config_settings: ConfigSettings = None, metadata_directory: str | None = None
) -> str:
    from provisor.backend import hooks

    return hooks.build_wheel(wheel_directory, config_settings, metadata_directory, editable=True)


def build_sdist(sdist_directory: str, config_settings: ConfigSettings = None) -> str:
    from provisor.backend import hooks

    return hooks.build_sdist(sdist_directory, config_settings)
