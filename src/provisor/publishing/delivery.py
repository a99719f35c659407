"""Looks at every destination first, and then sends each what it lacks."""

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
    takes: tuple[str, ...]

    def find(self, package: PublishFile) -> Presence:
        """Changes nothing, and asks for no token."""

    def sign_in(self) -> None:
        """Gets what `put` will need, or raises."""

    def put(self, package: PublishFile) -> bool:
        """False if it turns out to have a file of that name."""

    def finish(self) -> None:
        """Called even when nothing was put, since the run before may have been killed."""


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
    """Nothing is sent anywhere if a destination has another file under one of the names."""
    reporter = session.reporter
    with reporter.step("See what is there"):
        surveys = [
            (target, [(package, target.find(package)) for package in packages if package.kind in target.takes])
            for target in destinations
        ]
    if clashes := [(target, item) for target, found in surveys for item, state in found if state is Presence.OTHER]:
        raise _clash(clashes)
    for target, found in surveys:
        if not found:
            reporter.warn(f"the release has no package for {target.place}.")
        elif not dry_run and any(presence is Presence.ABSENT for _, presence in found):
            target.sign_in()
    deliveries = []
    for target, found in surveys:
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
    # An earlier try arrived though its answer was lost, or the registry has not listed an earlier run's upload yet.
    for attempt in count():
        if (presence := target.find(package)) is not Presence.ABSENT:
            break
        session.pause(attempt, f"{target.place} says that it has {package.file}, but does not show it to compare")
    if presence is Presence.OTHER:
        raise _clash([(target, package)])
    return False


def _clash(clashes: Sequence[tuple[Destination, PublishFile]]) -> WorkError:
    lines = "".join(f"\n  {package.file} at {target.place}" for target, package in clashes)
    return WorkError(
        f"these files are published already, with another hash:{lines}\n"
        "A published file is never replaced. Raise the version, or publish the folder that those came from."
    )


def destination_folder(base: Path, text: str) -> Path:
    path = base / Path(text).expanduser()
    if path.exists() and not path.is_dir():
        raise UsageError(f"{display(path)} is a file. Name a folder to publish into.", origin(text))
    return path
