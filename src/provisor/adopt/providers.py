"""Recognises the CMake options that switch on a hardware back end."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile

from provisor.adopt.cmake_project import CMakeCommand, CMakeProject, Option, asked_true, cmake_truth
from provisor.adopt.draft import Draft, DraftEntry, key_of
from provisor.platforms.table import PLATFORMS
from provisor.registry import TOOLKITS

_NOT_MACOS = ["linux-*", "windows-*"]
# The words that options use for each provider, and its platforms unless it is built in or exists everywhere.
_PROVIDERS: dict[str, tuple[tuple[str, ...], list[str] | None]] = {
    "cuda": (("CUDA",), None),
    "tensorrt": (("TENSORRT", "TRT"), None),
    "rocm": (("ROCM", "HIP", "HIPBLAS"), _NOT_MACOS),
    "sycl": (("SYCL",), _NOT_MACOS),
    "opencl": (("OPENCL",), None),
    "vulkan": (("VULKAN",), None),
    "webgpu": (("WEBGPU",), None),
    "openvino": (("OPENVINO",), None),
    "metal": (("METAL",), ["macos-*"]),
    "coreml": (("COREML",), ["macos-*"]),
    "directml": (("DIRECTML", "DML"), ["windows-*"]),
}
_BY_WORD = {word: name for name, (words, _) in _PROVIDERS.items() for word in words}
_NVIDIA = ("cuda", "tensorrt")
# What comes with the toolkit or the compiler.
_AT_HAND = "CUDA|CUDAToolkit|CCCL|libcudacxx|CUB|Thrust|Threads|OpenMP|Python3?"
_ENDINGS = ("SUPPORT", "BACKEND", "ENABLE", "ENABLED", "PROVIDER", "EP")
_VERBS = {"USE", "WITH", "ENABLE", "BUILD"}
_NEGATIONS = {"NO", "DISABLE", "WITHOUT"}
# With one of these, an option tunes a back end and does not switch it on.
_DETAILS = re.compile(
    r"(TEST|EXAMPLE|SAMPLE|BENCH|BENCHMARK|DEMO|DOC)S?|STATIC|SHARED|SYSTEM|FORCE|DEBUG|LINK|HAS|HAVE|DONT|CLANG"
)


@dataclass(frozen=True)
class _Switch:
    provider: str
    name: str
    on: bool
    """The value that switches the provider on."""
    is_off_by_default: bool
    command: CMakeCommand


def put_providers(draft: Draft, cmake: CMakeProject, name: str) -> None:
    to = draft.about("the providers")
    switches = _switches(cmake)
    is_always_cuda = any(command.is_certain and _needs_cuda(command) for command in cmake.commands)
    cpu_defines: dict[str, object] = {}
    always = {"cuda"} if is_always_cuda else set()
    for switch in switches.values():
        _put_stanza(to, switch)
        if switch.provider in _NVIDIA and _take_from_defines(to, switch):
            always.add(switch.provider)
        elif switch.provider in _NVIDIA and not switch.is_off_by_default:
            to.put(key_of("cmake.defines", switch.name), not switch.on, "Only its provider switches it on.")
    if "cuda" not in switches and not is_always_cuda:
        cpu_defines = _against_detection(cmake)
    nvidia = [
        provider for provider in _NVIDIA if provider in switches or (provider == "cuda" and (always or cpu_defines))
    ]
    if not nvidia:
        return
    _put_cuda_needs(to, cmake, switches)
    _move_architectures(to)
    _put_flavors(to, nvidia, always, cpu_defines, name)


def _put_stanza(to: DraftEntry, switch: _Switch) -> None:
    to.put(key_of(f"providers.{switch.provider}.defines", switch.name), switch.on)
    if platforms := _PROVIDERS[switch.provider][1]:
        to.put(f"providers.{switch.provider}.platforms", platforms)
    to.draft.comments["providers", switch.provider] = switch.command.place
    to.draft.comments["providers",] = "`provisor build --use_NAME` builds with one, whether or not a flavor has it."


def _put_flavors(
    to: DraftEntry, nvidia: Sequence[str], always: set[str], cpu_defines: dict[str, object], name: str
) -> None:
    if always:
        own = max(always, key=_NVIDIA.index)
        to.put(f"flavors.{own}", {"providers": [own], "wheel-name": name}, "The project is always built with it.")
        nvidia = [provider for provider in nvidia if _NVIDIA.index(provider) > _NVIDIA.index(own)]
    elif cpu_defines:
        to.put("flavors.cpu", {"defines": cpu_defines}, "CMake would use any CUDA that it finds.")
    else:
        to.put("flavors.cpu", {})
    for provider in nvidia:
        to.put(f"flavors.{provider}", {"providers": [provider]})
    to.draft.comments["flavors",] = "Each ships as a wheel of its own. The first is the default."


def _switches(cmake: CMakeProject) -> dict[str, _Switch]:
    declared = list(cmake.options())
    found = [switch for option in (*declared, *_undeclared(cmake, declared)) if (switch := _as_switch(option, cmake))]
    # A vendored project's options count only if the project that holds it has none.
    outermost = min((max(switch.command.nesting, 1) for switch in found), default=0)
    chosen: dict[str, _Switch] = {}
    for switch in sorted(found, key=lambda switch: (switch.name.upper().endswith("GPU"), _distance(switch.name))):
        if switch.command.nesting <= outermost:
            chosen.setdefault(switch.provider, switch)
    return {provider: chosen[provider] for provider in _PROVIDERS if provider in chosen}


def _words(name: str) -> list[str]:
    words = name.upper().strip("_").split("_")
    return words[:-1] if len(words) > 1 and words[-1] in _ENDINGS else words


def _distance(name: str) -> int:
    """X_USE_CUDA is likelier to be the switch than X_PROFILER_USE_CUDA."""
    return len(set(_words(name)) - _VERBS)


def _undeclared(cmake: CMakeProject, declared: Sequence[Option]) -> Iterator[Option]:
    """`if(USE_CUDA)` works with no option()."""
    known = {option.name for option in declared} | cmake.variables.keys()
    for command in cmake.calls("if", "elseif"):
        for name in sorted(asked_true(command.arguments) - known):
            if re.fullmatch(r"\w+", name) and _VERBS & set(_words(name)):
                yield Option(name, "", False, command)


def _as_switch(option: Option, cmake: CMakeProject) -> _Switch | None:
    *before, last = _words(option.name)
    if last not in (*_BY_WORD, "GPU"):
        return None
    # A project's own name may be any word.
    names = {word for call in cmake.calls("project") for word in re.split(r"[\W_]", call.arguments[0].upper())}
    before = list(dropwhile(names.__contains__, before))
    provider = _meant_by_gpu(option, cmake) if last == "GPU" else _BY_WORD.get(last)
    if (
        provider is None
        or option.name.startswith("_")
        or any(word in _BY_WORD or _DETAILS.fullmatch(word) for word in before)
    ):
        return None
    on = not _NEGATIONS & set(before)
    return _Switch(provider, option.name, on, option.default is (not on), option.command)


def _meant_by_gpu(option: Option, cmake: CMakeProject) -> str | None:
    guarded = [call for call in cmake.calls("enable_language", "find_package") if option.name in call.guards]
    words = [call.arguments[0].upper().removesuffix("TOOLKIT") for call in guarded] + re.findall(
        r"\w+", option.help.upper()
    )
    providers = [_BY_WORD[word] for word in words if word in _BY_WORD]
    return "cuda" if "cuda" in providers else next(iter(providers), None)


def _needs_cuda(command: CMakeCommand) -> bool:
    if command.name == "find_package":
        return command.arguments[:1] in (("CUDA",), ("CUDAToolkit",)) and "REQUIRED" in command.arguments
    words = command.arguments[command.name == "project" :]
    return command.name in ("project", "enable_language") and "CUDA" in words


def _take_from_defines(to: DraftEntry, switch: _Switch) -> bool:
    """Only a provider may switch on what needs a toolkit. Returns whether the project's own settings always did."""
    is_always = False
    for values in (to.draft.in_pipelines, to.draft.values):
        by_platform = values.get(key_of("cmake.defines", switch.name), {})
        switched = [platform for platform, value in by_platform.items() if cmake_truth(value) is switch.on]
        is_always = len(switched) == len(PLATFORMS)
        if switched:
            del values[key_of("cmake.defines", switch.name)]
        if switched and not (is_always and values is to.draft.values):
            to.about(switch.name).leave(f'Some builds had it set. It is now in the flavor "{switch.provider}" alone.')
    return is_always


def _off_by_default(cmake: CMakeProject) -> set[str]:
    return {option.name for option in cmake.options() if option.default is False}


def _against_detection(cmake: CMakeProject) -> dict[str, object]:
    """The defines that keep a project from using a toolkit that happens to be installed."""
    defines: dict[str, object] = {}
    unused = _off_by_default(cmake)
    for call in cmake.calls("find_package", "check_language"):
        if call.nesting > 1 or call.guards & unused:
            continue
        if call.name == "check_language" and call.arguments[0] == "CUDA":
            defines["CMAKE_CUDA_COMPILER"] = "NOTFOUND"
        elif call.arguments[0] in ("CUDA", "CUDAToolkit") and "REQUIRED" not in call.arguments:
            defines[f"CMAKE_DISABLE_FIND_PACKAGE_{call.arguments[0]}"] = True
    return defines


def _put_cuda_needs(to: DraftEntry, cmake: CMakeProject, switches: dict[str, _Switch]) -> None:
    own = {switch.name for switch in switches.values() if switch.provider == "cuda"}
    others = _off_by_default(cmake) - own
    commands = [command for command in cmake.commands if not command.guards & others]
    text = " ".join(word for command in commands for word in command.arguments)
    linked = {name.lower() for name in re.findall(r"(?:CUDA::|\{CUDA_)([A-Za-z]+?)(?:Lt)?(?:_|\b)", text)}
    components = [name for name in TOOLKITS["cuda"].component_names if name.lower() in linked and name != "cudart"]
    if components:
        to.put("providers.cuda.components", ["cudart", *components])
    for call in commands:
        if call.name != "find_package" or "REQUIRED" not in call.arguments or not call.guards & own:
            continue
        if call.arguments[0].lower() == "cudnn":
            to.put("providers.cuda.sdks.cudnn.required", True)
        elif not re.fullmatch(_AT_HAND, call.arguments[0], re.I):
            to.about(f"find_package({call.arguments[0]}), {call.place}").leave(
                "The cuda flavor needs it. Install it, or name it in providers.cuda.sdks or .native."
            )


def _move_architectures(to: DraftEntry) -> None:
    """As a define, the list would also reach the flavors that have no CUDA."""
    written = to.draft.values.get(key_of("cmake.defines", TOOLKITS["cuda"].architectures_variable), {})
    names = {";".join(value) if isinstance(value, list) else str(value) for value in written.values()}
    if len(names) == 1 and re.fullmatch(r"(\d++[af]?(-real|-virtual)?;?)+", listed := names.pop()):
        spelled = [item.removesuffix("-real") if "-" in item else f"{item}+ptx" for item in listed.split(";") if item]
        if to.put("providers.cuda.architectures", spelled):
            del to.draft.values[key_of("cmake.defines", TOOLKITS["cuda"].architectures_variable)]
