"""Rules that hold a wheel's binaries against what its tags promise."""

from collections.abc import Iterator, Sequence
from email.parser import BytesHeaderParser

from provisor.audit.artifact import OLDEST_MINOR, Artifact
from provisor.audit.findings import Severity
from provisor.audit.link_graph import InstalledBinary, LinkGraph, built_for
from provisor.audit.registry import Problem, listed, rule
from provisor.platforms import python_abi
from provisor.platforms.python_abi import Interpreter
from provisor.platforms.systems import forbidden_symbols, is_system_library, is_too_new, version_number
from provisor.platforms.targets import libc_of


def _stranded(view: LinkGraph) -> list[InstalledBinary]:
    """What the wheel cannot work without and the target cannot load.

    That is an extension with no build that fits, or a library that the core needs. Where there is no
    extension, it is the libraries and commands, unless one of them fits.
    """
    served = {image.module for image in view.images}
    unfit = [image for image in view.offered if image.module not in served]
    if any(image.is_extension for image in view.offered):
        needed = {use.need.name.rpartition("/")[2].lower() for use in view.outside if use.is_core}
        # Beside extensions that fit, one for another system is luggage; one for another processor is a mistake.
        has_own = any(image.is_extension for image in view.images)
        extensions = [
            image for image in unfit if image.is_extension and (view.target.has_format(image.binary) or not has_own)
        ]
        return [*extensions, *(image for image in unfit if image.name.lower() in needed)]
    vital = [image for image in unfit if image.binary.kind == "library" or image.path.startswith("bin/")]
    return [] if view.images else vital


def _by_cause(artifact: Artifact) -> Iterator[tuple[str, LinkGraph, InstalledBinary]]:
    for view in artifact.views:
        for image in {image.member: image for image in _stranded(view)}.values():
            if view.target.has_machine(image.binary):
                yield "libc", view, image
            elif "universal2" in view.target.label and view.target.has_format(image.binary):
                yield "slice", view, image
            else:
                yield "machine", view, image


@rule("tag-pure", Severity.ERROR, "wheel")
def pure_wheels_have_no_extension(artifact: Artifact) -> Iterator[Problem]:
    """A wheel whose platform tag is `any` holds an extension module. Installers put it on every system, and
    it imports on one."""
    if artifact.wheel_name and "any" in artifact.wheel_name.platforms:
        for image in artifact.images:
            if image.is_extension:
                yield Problem(
                    image.member,
                    "is an extension module, in a wheel for any platform",
                    "Give the wheel platform tags, and build one for each platform.",
                )


@rule("tag-arch", Severity.ERROR, "wheel")
def binaries_are_for_the_tagged_processor(artifact: Artifact) -> Iterator[Problem]:
    """An extension module, or a library that the wheel cannot work without, is for another processor or
    system than the platform tag names. It comes of cross-compiling with the host's compiler."""
    for cause, view, image in _by_cause(artifact):
        if cause == "machine":
            yield Problem(
                image.member,
                f"is built for {built_for(image)}, and the tag is {view.target.label}",
                "Build it with the target's compiler, or correct the tag.",
            )


@rule("tag-glibc", Severity.ERROR, "wheel")
def binaries_run_on_the_tagged_libc(artifact: Artifact) -> Iterator[Problem]:
    """A binary needs a newer `GLIBC`, `GLIBCXX`, `CXXABI` or other symbol version than the oldest system
    of its manylinux tag has, or needs glibc under a musllinux tag or the reverse. Versions that are needed
    from libraries in the package do not count."""
    fix = "Build on an older system, or against an older sysroot, or raise the tag."
    for cause, view, image in _by_cause(artifact):
        if cause == "libc":
            yield Problem(
                image.member,
                f"needs {libc_of(image.binary)}, and {view.target.label} has {view.target.libc}",
                "Build it on the system that the tag names.",
            )
    for view in artifact.views:
        newest: dict[str, dict[str, str]] = {}
        for use in view.outside:
            versions = use.need.versions if is_system_library(use.need.name, view.target) else ()
            for version in (item for item in versions if is_too_new(item, view.target)):
                families, family = newest.setdefault(use.user.member, {}), version.partition("_")[0]
                families[family] = max(
                    version, families.get(family, version), key=lambda name: version_number(name) or ()
                )
        for member, families in newest.items():
            yield Problem(
                member, f"needs {', '.join(sorted(families.values()))}, which {view.target.label} does not have", fix
            )


@rule("tag-macos", Severity.ERROR, "wheel")
def binaries_run_on_the_tagged_macos(artifact: Artifact) -> Iterator[Problem]:
    """A Mach-O file's minimum system is later than the tag's, or a `universal2` wheel has only one slice of
    it. No arm64 system is older than 11.0, whatever the tag. From 11 on a tag cannot name a minor version, so
    a later minor of the tag's own major is a warning."""
    for cause, view, image in _by_cause(artifact):
        if cause == "slice":
            yield Problem(
                image.member,
                f"has no {view.target.machine} slice, and the tag is {view.target.label}",
                'Build with CMAKE_OSX_ARCHITECTURES="x86_64;arm64", or tag the wheel for one processor.',
            )
    for view in artifact.views:
        for image in view.images:
            claimed, needed = view.target.oldest, image.binary.minimum_os
            if claimed and needed and needed > claimed:
                yield Problem(
                    image.member,
                    f"needs macOS {needed[0]}.{needed[1]} on {image.binary.machine}, "
                    f"and the tag is {view.target.label}",
                    "Build it, and what it bundles, with a lower MACOSX_DEPLOYMENT_TARGET, or raise the tag.",
                    Severity.WARNING if needed[0] == claimed[0] >= 11 else None,
                )


@rule("foreign-binary", Severity.WARNING, "wheel")
def every_binary_can_be_used(artifact: Artifact) -> Iterator[Problem]:
    """A binary that no system under the wheel's tags can load, and that the wheel works without: a `.dylib`
    in a Linux wheel, or a helper program for another processor."""
    accounted = {image.member for view in artifact.views for image in (*view.images, *_stranded(view))}
    for image in artifact.images if artifact.views else ():
        if image.member not in accounted:
            accounted.add(image.member)
            yield Problem(
                image.member,
                f"is built for {built_for(image)}, which the tags do not cover",
                "Leave it out of this wheel.",
            )
    for view in artifact.views:
        own = {image.member for image in (*view.images, *_stranded(view))}
        partial = {image.member for other in artifact.views for image in other.images} - own
        for member in sorted(partial) if view.target.system == "macos" and _all_macos(artifact.views) else ():
            yield Problem(member, f"has no {view.target.machine} slice", "Build it for both processors.")


def _all_macos(views: Sequence[LinkGraph]) -> bool:
    return all(view.target.system == "macos" for view in views)


@rule("tag-cpu-level", Severity.WARNING, "wheel")
def binaries_run_on_any_x86_64(artifact: Artifact) -> Iterator[Problem]:
    """A binary is marked as needing x86-64-v2 or later, which no platform tag can say. glibc refuses to load
    it on an older processor."""
    for image in (image for view in artifact.views for image in view.images):
        if image.binary.isa_level > 1:
            yield Problem(
                image.member,
                f"needs x86-64-v{image.binary.isa_level}",
                "Build it, and what it bundles, with -march=x86-64.",
            )


@rule("tag-symbol", Severity.WARNING, "wheel")
def symbols_exist_on_every_distribution(artifact: Artifact) -> Iterator[Problem]:
    """A binary uses a symbol that manylinux forbids, since only some distributions export it: zlib's private
    functions, for instance, or `PyFPE_jbuf`."""
    for view in artifact.views:
        for use in view.outside:
            forbidden = forbidden_symbols(use.need.name, view.target) | {"PyFPE_jbuf"}
            if used := sorted(use.user.binary.imports & forbidden):
                yield Problem(
                    use.user.member,
                    f"uses {', '.join(used)}, which {view.target.label} forbids",
                    "Use the library's public functions, or bundle it.",
                )


@rule("tag-mismatch", Severity.WARNING, "wheel")
def wheel_file_has_the_names_tags(artifact: Artifact) -> Iterator[Problem]:
    """The tags in `WHEEL` are not those in the file name, as when a wheel is retagged by renaming it.
    Installers go by the name; `pip check` and repair tools go by `WHEEL`."""
    text = artifact.text(artifact.dist_info("WHEEL"))
    if text and artifact.wheel_name:
        listed = {str(tag).strip() for tag in BytesHeaderParser().parsebytes(text).get_all("Tag", [])}
        if listed != set(artifact.wheel_name.tags):
            yield Problem(
                artifact.dist_info("WHEEL"),
                f"has the tags {', '.join(sorted(listed)) or '(none)'}, which are not the file name's",
                "Retag it with `wheel tags`.",
            )


@rule("tag-local", Severity.NOTE, "wheel")
def linux_tags_say_which_linux(artifact: Artifact) -> Iterator[Problem]:
    """A plain `linux_*` tag promises nothing about other machines, and PyPI refuses it."""
    for tag in artifact.wheel_name.platforms if artifact.wheel_name else ():
        if tag.startswith("linux_") and tag not in ("linux_armv6l", "linux_armv7l"):
            yield Problem(
                None,
                f"has the tag {tag}, which PyPI refuses",
                "Repair it into a manylinux or musllinux wheel before it is published.",
            )


_REBUILD = "Build the module for the Python that the tag names, from a clean tree, or correct the tag."


@rule("tag-abi", Severity.ERROR, "wheel")
def modules_load_in_the_tagged_python(artifact: Artifact) -> Iterator[Problem]:
    """An extension module is for another Python than the tag's, such as `cpython-311` in a `cp312` wheel,
    or an `abi3` module uses a symbol that is outside the stable ABI or joined it after the tag's version."""
    name = artifact.wheel_name
    if name is None:
        return
    tag = f"{'.'.join(name.pythons)}-{'.'.join(name.abis)}"
    exact = set(filter(None, map(python_abi.interpreter_of_tag, name.abis)))
    minors, is_stable = name.minors, name.is_stable_abi
    for view in artifact.views:
        modules: dict[str, list[InstalledBinary]] = {}
        for image in view.images:
            if image.is_extension:
                modules.setdefault(image.module, []).append(image)
        for builds in modules.values():
            if exact:
                yield from _against(builds, sorted(exact, key=str), tag)
            elif is_stable or name.abis == ("none",):
                claimed = (
                    minors if minors and not is_stable else artifact.admitted_minors(min(minors, default=OLDEST_MINOR))
                )
                yield from _against(builds, [Interpreter(minor) for minor in claimed], tag, open_ended=not is_stable)
            for image in builds:
                if not python_abi.interpreters_of(image.name, image.binary) and (is_stable or ".abi3." in image.name):
                    yield from _unstable_symbols(image, view, min(minors, default=None), is_stable)


def _against(
    builds: Sequence[InstalledBinary], claimed: Sequence[Interpreter], tag: str, *, open_ended: bool = False
) -> Iterator[Problem]:
    def serves(image: InstalledBinary, python: Interpreter) -> bool:
        if python_abi.is_for_another_implementation(image.name):
            return open_ended
        is_stable = ".abi3." in image.name
        return python_abi.interpreters_of(image.name, image.binary) <= {python} and not (
            is_stable and python.free_threaded
        )

    unserved = [python for python in claimed if not any(serves(image, python) for image in builds)]
    # setuptools names a ctypes library like a module; only one with an entry point is ever imported.
    is_imported = any(name.startswith(python_abi.ENTRY_POINTS) for image in builds for name in image.binary.exports)
    if unserved and (is_imported or not open_ended):
        own = sorted(
            {str(python) for image in builds for python in python_abi.interpreters_of(image.name, image.binary)}
        )
        message = f"is for {listed(own) or 'another ABI'}, and a {tag} wheel is installed on {unserved[0]} too"
        # A wheel with a build for each of several Pythons works on those, and may well not mean the others.
        severity = Severity.WARNING if open_ended and len(builds) > 1 else None
        yield Problem(
            builds[0].member, message.removesuffix(" too" * (len(unserved) == len(claimed))), _REBUILD, severity
        )


def _unstable_symbols(
    image: InstalledBinary, view: LinkGraph, floor: int | None, is_claimed: bool
) -> Iterator[Problem]:
    stable = python_abi.stable_symbols()
    own = {name for other in view.images for name in other.binary.exports}
    used = {name for name in image.binary.imports - own if name.startswith(python_abi.SYMBOL_PREFIXES)}
    fix = "Compile with Py_LIMITED_API set to the tag's version, or tag the wheel for one Python."
    if outside := sorted(used - stable.keys()):
        # Another package's library may export names that only look like Python's.
        borrows = any(use.user is image and not is_system_library(use.need.name, view.target) for use in view.outside)
        severity = None if is_claimed and not borrows else Severity.WARNING
        yield Problem(image.member, f"uses {listed(outside)}, outside the stable ABI", fix, severity)
    if floor and (later := sorted(f"{name} (3.{stable[name]})" for name in used if stable.get(name, 0) > floor)):
        message = f"uses {listed(later)}, which the stable ABI of 3.{floor} does not have"
        yield Problem(image.member, message, fix, None if is_claimed else Severity.WARNING)
