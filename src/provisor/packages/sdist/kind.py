"""The project's one source distribution, which serves every flavor."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from packaging.version import Version

from provisor.formats.wheel import escape_name
from provisor.packages.interface import PackageKind, PackageRepository, Packer
from provisor.planning.artifacts import ExpectedFile, PackageId, PlannedArtifact, Requiredness
from provisor.registry import Lazy

if TYPE_CHECKING:
    from provisor.manifest.model import Manifest

_FIX = "Make it with `provisor build --sdist`, or release without one by setting release.sdist to false."


class SdistKind(PackageKind):
    """The planned sdist's `details` is the manifest's `sdist` section."""

    name = title = "sdist"
    suffixes = ()  # Those of an SDK archive. Its name and its PKG-INFO tell the two apart.
    flag_help = "the source distribution; alone, nothing is compiled"
    has_binaries = False
    is_for_project = True
    size_limit = ("PyPI", 100 * 1024**2)
    packer = Lazy[Packer]("provisor.packages.sdist.packer:SdistPacker")
    repository = Lazy[PackageRepository]("provisor.packages.wheel.repository:PythonRepository")

    def plan_project(
        self, manifest: "Manifest", version: Version, others: Sequence[PlannedArtifact]
    ) -> list[PlannedArtifact]:
        has_wheels = any(planned.kind == "wheel" for planned in others)
        need: Requiredness = "required" if manifest.release.sdist and has_wheels else "optional"
        name = manifest.project.name
        planned = PlannedArtifact(kind=self.name, name=name, version=version, has_binaries=False, is_shared=True)
        return [replace(planned, need=need, details=manifest.sdist)]

    def file_name(self, planned: PlannedArtifact) -> str:
        return f"{escape_name(planned.name)}-{planned.version}.tar.gz"

    def expected_files(self, artifacts: Sequence[PlannedArtifact], present: Sequence[PackageId]) -> list[ExpectedFile]:
        return [replace(expected, fix=_FIX) for expected in super().expected_files(artifacts, present)]
