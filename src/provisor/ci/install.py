"""`provisor ci install`: installs the packages that a job built, and records the result for the release check."""

from dataclasses import replace
from pathlib import Path

from provisor.audit.findings import Checked, Report, check_waivers
from provisor.audit.validate import is_safe_to_install, load_artifacts
from provisor.manifest.loader import LOCK_FILE, load_manifest
from provisor.planning.model import Selection
from provisor.platforms.table import host_platform
from provisor.project.context import find_project_folder, manifest_path
from provisor.project.plans import plan as make_plan
from provisor.release.installations import read_records, write_record
from provisor.release.installing import InstallRun, report_installations
from provisor.release.packages import list_release_files
from provisor.support.errors import UsageError
from provisor.support.events import Reporter
from provisor.support.files import check_writable, display
from provisor.support.process import Runner
from provisor.toolchains.fetching import Fetcher
from provisor.toolchains.lockfile import read_lock


def install_packages(
    folder: Path,
    records: Path,
    *,
    project: Path | None,
    manifest: Path | None,
    selection: Selection,
    nightly: bool,
    reporter: Reporter,
) -> Report:
    """Install the packages in `folder` that no record below `records` covers, and write a record there."""
    if not folder.is_dir():
        raise UsageError(f"there is no folder {display(folder)}. Give the one that contains the built packages.")
    source = project or (find_project_folder(manifest) if manifest else Path())
    loaded = load_manifest(source, manifest)
    check_waivers(loaded.waivers)
    check_writable(records, "--records")
    plan = make_plan(source, manifest=manifest, selection=selection, nightly=nightly)
    earlier = read_records(records, ignores_top=True) if records.is_dir() else []
    done = {item.sha256 for item in earlier if item.platform}
    paths = [package.fetch() for package in list_release_files(folder) if package.is_installable]
    artifacts = load_artifacts(paths, plan, reporter)
    for artifact in (item for item in artifacts if not is_safe_to_install(item)):
        raise UsageError(f"{display(artifact.path)} is not a valid package. `provisor validate` says why.")
    lock = read_lock(manifest_path(source, manifest).with_name(LOCK_FILE))
    run = InstallRun(artifacts, loaded, plan, Fetcher(host_platform(), Runner(reporter), lock), reporter)
    results = {
        Checked(str(item.path), item.kind, item.size, item.sha256): result
        for item in artifacts
        if item.sha256 not in done and (result := run.install(item))
    }
    write_record(records, results.values())
    report = report_installations({item.path: [result] for item, result in results.items()}, loaded.waivers)
    return replace(report, artifacts=tuple(results))
