"""Finds the libraries that load when a program starts, and that dlopen refuses."""

from collections.abc import Iterator, Sequence

from provisor.audit.artifact import Artifact
from provisor.audit.findings import Severity
from provisor.audit.link_graph import InstalledBinary, LinkGraph
from provisor.audit.registry import Problem, format_list
from provisor.audit.usage.python_modules import to_module_name

# The surplus in glibc's elf/dl-tls.c. The block is rounded up to its alignment, which may leave a little more.
_GLIBC_STATIC_TLS, _GLIBC_TLS_ALIGNMENT = 1664, 64
_TLS_FIX = "Compile it without -ftls-model=initial-exec or that attribute, or make its thread-local data smaller."


def check_dlopen_limits(artifact: Artifact, graph: LinkGraph) -> Iterator[Problem]:
    libraries = [item for item in graph.loadable if item.binary.kind == "library"]
    if not any(_check_loaded(graph, libraries, Severity.ERROR)):
        return
    opened = [item for item in libraries if item.is_extension or not graph.users[item.path]]
    problems: dict[str | None, Problem] = {}
    for roots in _list_groups(artifact, graph, opened):
        severity = Severity.ERROR if roots[0].member in graph.core else Severity.WARNING
        for problem in _check_loaded(graph, graph.list_loaded_with(roots), severity):
            problems.setdefault(problem.member, problem)
    yield from problems.values()


def _list_groups(
    artifact: Artifact, graph: LinkGraph, opened: Sequence[InstalledBinary]
) -> Iterator[list[InstalledBinary]]:
    """Yield the libraries that are opened in one process, the required ones first."""
    required = [item for item in opened if item.member in graph.core]
    yield from ([item] for item in required)
    if required[1:] and _sum_sizes(_list_static(graph.list_loaded_with(required))) > _GLIBC_STATIC_TLS:
        extensions = {to_module_name(item.member): item for item in required if item.is_extension}
        for package in (name for name in artifact.modules.sources if "." not in name):
            names = (step.module for step in artifact.modules.follow_imports(package) if step.is_unconditional)
            if imported := [extensions[name] for name in names if name in extensions]:
                yield imported
    yield from ([item] for item in opened if item.member not in graph.core)


def _list_static(loaded: Sequence[InstalledBinary]) -> list[InstalledBinary]:
    """Return the libraries whose TLS must be static, for their own code or for another library's."""
    names = {name for item in loaded for name in item.binary.tls.static_imports}
    return [
        item
        for item in loaded
        if item.binary.tls.size and (item.binary.tls.is_static or any(map(item.binary.symbols.defines, names)))
    ]


def _sum_sizes(static: Sequence[InstalledBinary]) -> int:
    return sum(-(-item.binary.tls.size // item.binary.tls.align) * item.binary.tls.align for item in static)


def _check_loaded(graph: LinkGraph, loaded: Sequence[InstalledBinary], severity: Severity) -> Iterator[Problem]:
    static = _list_static(loaded)
    if graph.target.libc == "musl" or graph.target.system == "android":
        for item in static:
            message = f"uses initial-exec TLS, which dlopen refuses on {graph.target.libc or 'Android'}"
            yield Problem(item.member, message, "Compile it with -ftls-model=global-dynamic.", severity)
        return
    for item in loaded:
        if item.binary.refuses_dlopen:
            yield Problem(item.member, "is linked with -z nodlopen", "Link it without that flag.", severity)
    for item in static:
        if (align := item.binary.tls.align) > _GLIBC_TLS_ALIGNMENT:
            message = f"has initial-exec TLS aligned to {align} bytes, and glibc allows {_GLIBC_TLS_ALIGNMENT}"
            yield Problem(item.member, message, _TLS_FIX, severity)
    if (size := _sum_sizes(static)) > _GLIBC_STATIC_TLS:
        largest, *others = sorted(static, key=lambda item: -item.binary.tls.size)
        together = f" together with {format_list([item.name for item in others])}" if others else ""
        message = f"needs {size:,} bytes of static TLS{together}, and glibc reserves {_GLIBC_STATIC_TLS:,} for dlopen"
        may_fit = size < _GLIBC_STATIC_TLS + _GLIBC_TLS_ALIGNMENT
        yield Problem(largest.member, message, _TLS_FIX, Severity.WARNING if may_fit else severity)
