"""Checks every destination first, and then uploads to each the packages that it lacks."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import count
from pathlib import Path
from typing import Literal, Protocol

from provisor.manifest.values import origin
from provisor.publishing.packages import PublishFile
from provisor.publishing.transport import Session
from provisor.support.errors import UsageError, WorkError
from provisor.support.files import display

State = Literal["published", "present", "pending"]


class Presence(Enum):
    ABSENT = auto()
    SAME = auto()
    OTHER = auto()


class Destination(Protocol):
    kind: str
    place: str
    package_kinds: tuple[str, ...]

    def find(self, package: PublishFile) -> Presence:
        """Return whether the destination has the package, without changing anything or requesting a token."""

    def sign_in(self) -> None:
        """Get the credentials that `put` needs, or raise."""

    def put(self, package: PublishFile) -> bool:
        """Upload a package. Return False if the destination already has a file of that name."""

    def finish(self) -> None:
        """Finish publishing. This is called even if nothing was uploaded, since an earlier run may have been killed."""


@dataclass(frozen=True)
class Delivery:
    destination: str
    """The manifest's key for it, such as index or static-index."""
    place: str
    file: str
    sha256: str
    state: State
    """Only a dry run leaves a file pending."""


def deliver(
    packages: Sequence[PublishFile], destinations: Sequence[Destination], session: Session, *, dry_run: bool
) -> list[Delivery]:
    """Upload the missing packages, or none at all if any destination has a different file under one of the names."""
    reporter = session.reporter
    with reporter.step("See what is there"):
        checked = [
            (target, [(package, target.find(package)) for package in packages if package.kind in target.package_kinds])
            for target in destinations
        ]
    if conflicts := [(target, item) for target, found in checked for item, state in found if state is Presence.OTHER]:
        raise _conflict_error(conflicts)
    for target, found in checked:
        if not found:
            reporter.warn(f"the release has no package for {target.place}.")
        elif not dry_run and any(presence is Presence.ABSENT for _, presence in found):
            target.sign_in()
    deliveries = []
    for target, found in checked:
        for package, presence in found:
            state: State = "present" if presence is Presence.SAME else "pending"
            if state == "pending" and not dry_run:
                with reporter.step(f"{package.file} to {target.place}"):
                    state = "published" if _put(target, package, session) else "present"
            deliveries.append(Delivery(target.kind, target.place, package.file, package.sha256, state))
        if found and not dry_run:
            target.finish()
    return deliveries


def _put(target: Destination, package: PublishFile, session: Session) -> bool:
    if target.put(package):
        return True
    # An earlier attempt arrived but its response was lost, or the registry does not list an earlier upload yet.
    for attempt in count():
        if (presence := target.find(package)) is not Presence.ABSENT:
            break
        session.pause(attempt, f"{target.place} says that it has {package.file}, but does not show it to compare")
    if presence is Presence.OTHER:
        raise _conflict_error([(target, package)])
    return False


def _conflict_error(conflicts: Sequence[tuple[Destination, PublishFile]]) -> WorkError:
    lines = "".join(f"\n  {package.file} at {target.place}" for target, package in conflicts)
    return WorkError(
        f"these files are published already, with another hash:{lines}\n"
        "A published file is never replaced. Raise the version, or publish the folder that those came from."
    )


def resolve_destination(base: Path, text: str) -> Path:
    path = base / Path(text).expanduser()
    if path.exists() and not path.is_dir():
        raise UsageError(f"{display(path)} is a file. Name a folder to publish into.", origin(text))
    return path
