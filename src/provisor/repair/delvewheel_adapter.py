"""The only module that imports delvewheel: its list of Windows' own DLLs and its patcher, on loose files."""

import re
import struct
from collections.abc import Mapping
from pathlib import Path

from delvewheel import _dll_list, _dll_utils

from provisor.support.errors import WorkError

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
