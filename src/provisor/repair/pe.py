"""Makes a set of Windows binaries stand on their own, before they are packed. It works on any host."""

import os
import posixpath
import re
import struct
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from delvewheel import _dll_list, _dll_utils

from provisor.platforms.systems import is_driver_component, is_system_library, is_vendor_library
from provisor.platforms.targets import Target
from provisor.repair.common import Repaired, RepairRequest, read_for, target_of, unique_name, writable_copy
from provisor.repair.dll_folders import first_to_run, with_dll_folders
from provisor.support.errors import PrerequisiteError, WorkError
from provisor.support.events import Reporter

# From the start of the PE signature, in Microsoft's "PE Format".
_SIGNATURE_AT, _SYMBOL_TABLE_AT, _LINKER_VERSION_AT, _CHECKSUM_AT = 0x3C, 12, 26, 88
_WORD = struct.Struct("<I")


def needed(path: Path) -> list[str]:
    """The DLLs that a file imports, at once or with delay, and that are neither Windows' nor Python. In lower case."""
    return list(dict.fromkeys(_dll_utils.get_direct_mangleable_needed(str(path), set(), set())))


def is_visual_cpp_runtime(name: str) -> bool:
    return bool(_dll_list.vc_redist.fullmatch(name))


def comes_with_python(name: str) -> bool:
    """Whether every CPython that Provisor builds for has this DLL beside it."""
    return any(name in names for tags, names in _dll_list.ignore_abi3.items() if re.fullmatch(tags, "cp39-win_amd64"))


def linker_version(path: Path) -> tuple[int, int]:
    with path.open("rb") as file:
        file.seek(_WORD.unpack_from(file.read(64), _SIGNATURE_AT)[0] + _LINKER_VERSION_AT)
        major, minor = file.read(2)
    return major, minor


def is_too_old(runtime: Path, user: Path) -> bool:
    """Whether a Visual C++ runtime DLL is from an older toolset than `user` can run with."""
    return _dll_utils._toolset_too_old(linker_version(user), linker_version(runtime))


def patch(path: Path, renames: Mapping[str, str]) -> None:
    """Changes a file's imports in place, and clears the flags with which it would ignore added DLL folders."""
    if not _patched(path, renames) and not _patched_without_symbols(path, renames):
        raise WorkError(
            f"{path.name} has data after its last section, so there is no room to rename {', '.join(renames)} in it. "
            "Strip it, or install those DLLs with CMake, which keeps their names."
        )


def _patched(path: Path, renames: Mapping[str, str]) -> bool:
    try:
        _dll_utils.replace_needed(str(path), list(renames), dict(renames), strip=False, direct=True)
    except RuntimeError:
        return False
    return True


def _patched_without_symbols(path: Path, renames: Mapping[str, str]) -> bool:
    """MinGW leaves a symbol table where delvewheel would add its section. One pointer leads to it, so it can move."""
    image = bytearray(path.read_bytes())
    (header,) = _WORD.unpack_from(image, _SIGNATURE_AT)
    (start,) = _WORD.unpack_from(image, header + _SYMBOL_TABLE_AT)
    if not start:
        return False
    symbols = image[start:]
    _WORD.pack_into(image, header + _CHECKSUM_AT, 0)  # None, which Windows takes for all but drivers.
    path.write_bytes(image[:start])
    if not _patched(path, renames):
        return False
    image = bytearray(path.read_bytes())
    _WORD.pack_into(image, header + _SYMBOL_TABLE_AT, len(image))
    path.write_bytes(image + symbols)
    return True


# They are named like the Visual C++ runtime's DLLs, and are part of Windows 10.
_IN_WINDOWS = ("ucrtbase.dll", "msvcrt.dll", "msvcp_win.dll", "msvcp110_win.dll")


def repair(request: RepairRequest) -> Repaired:
    """Bundle outside DLLs under unique names and, in a wheel, make its packages add the folders of their DLLs."""
    files, machine = request.files, request.machine
    target = target_of("windows", machine)
    binaries = {name: binary for name, path in files.items() if (binary := read_for(path, target))}
    present = {posixpath.basename(name).lower(): name for name in (*request.core_wheel_files, *binaries)}

    def wanted(path: Path) -> list[str]:
        return [
            dll
            for dll in needed(path)
            if dll in present or not _is_left(dll, request.external, target, request.in_site)
        ]

    # Keyed by member for the package's own files, and by "/" and the DLL's name for those from outside.
    needs: dict[str, list[str]] = {}
    outside: dict[str, Path] = {}
    pending = [(name, files[name]) for name in binaries]
    for user, path in pending:
        needs[user] = [present.get(dll, f"/{dll}") for dll in wanted(path)]
        for key in needs[user]:
            if key.startswith("/") and key not in outside:
                outside[key] = _find(key[1:], path, request.search, target, request.runner.reporter)
                pending.append((key, outside[key]))

    # Windows looks in the folder of the file that it was asked to load, and in those that Python code has added.
    homes: dict[str, set[str]] = defaultdict(set)
    added: dict[str, set[str]] = defaultdict(set)
    for name, binary in binaries.items():
        here = posixpath.dirname(name)
        module = first_to_run(name, files) if request.in_site and binary.kind == "library" else None
        for key in _reachable(name, needs):
            folder = posixpath.dirname(key)
            if key in outside:
                folder = request.bundle_into if module or not request.in_site else here
                homes[key].add(folder)
            if module and folder != here:
                added[module].add(folder)

    # Other wheels of the release may install into any folder but `bundle_into`, and must not meet these names there.
    salt = request.bundle_into if any(folders != {request.bundle_into} for folders in homes.values()) else ""
    names = {}
    for key, path in outside.items():
        contents = [outside[other] for other in sorted(_reachable(key, needs)) if other in outside]
        names[key] = unique_name(path.name, contents)
        if names[key].lower() in present:
            homes[key].clear()
        elif salt:
            names[key] = unique_name(path.name, contents, salt)

    repaired = dict(files)
    for user, path in pending:
        renames = {key[1:]: names[key] for key in needs[user] if key in outside}
        members = [posixpath.join(home, names[user]) for home in sorted(homes[user])] if user in outside else [user]
        for member in members if renames or user in outside else ():
            repaired[member] = writable_copy(path, request.scratch / member)
            patch(repaired[member], renames)
    for module, folders in added.items():
        repaired[module] = writable_copy(files[module], request.scratch / module)
        text = with_dll_folders(module, files[module], folders, request.templates)
        repaired[module].write_bytes(text)
    return Repaired(repaired, (), tuple(sorted(path.name for key, path in outside.items() if homes[key])))


def _is_left(dll: str, external: Sequence[str], target: Target, in_site: bool) -> bool:
    """Whether a DLL is for the user's machine to supply."""
    if is_vendor_library(dll) or is_driver_component(dll) or any(fnmatchcase(dll, glob.lower()) for glob in external):
        return True
    if is_visual_cpp_runtime(dll):
        # A wheel carries what Python does not, as with delvewheel. A .NET program asks for the redistributable.
        return not in_site or dll in _IN_WINDOWS or comes_with_python(dll)
    return is_system_library(dll, target)


def _reachable(start: str, needs: Mapping[str, Sequence[str]]) -> list[str]:
    found = [start]
    for key in found:
        found += [other for other in needs.get(key, ()) if other not in found]
    return found


def _find(dll: str, user: Path, search: Sequence[Path], target: Target, reporter: Reporter) -> Path:
    # What the linker was given is an import library in lib, and its DLL is in bin.
    folders = [place for folder in (*search, user.parent) for place in (folder, folder.parent / "bin")]
    found = [path for path in _named(dll, [*folders, *map(Path, os.get_exec_path())]) if read_for(path, target)]
    if not found:
        raise PrerequisiteError(
            f"{user.name} needs {dll}, which was not found to bundle. Put its folder on PATH, "
            "or list it in repair.external if users will have it."
        )
    if not is_visual_cpp_runtime(dll):
        return found[0]
    # Many programs put an old copy on PATH, and code from a later toolset crashes with it.
    newest = max(found, key=linker_version)
    if is_too_old(newest, user):
        reporter.warn(
            f"{newest} is from an older Visual C++ than {user.name}, which may crash with it. "
            "Install the latest Visual C++ redistributable."
        )
    return newest


def _named(dll: str, folders: Iterable[Path]) -> list[Path]:
    """The files of that name, in any case."""
    found = []
    for folder in dict.fromkeys(folders):
        with suppress(OSError):
            found += sorted(path for path in folder.iterdir() if path.name.lower() == dll)
    return found
