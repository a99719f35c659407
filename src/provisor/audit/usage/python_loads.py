"""Finds the libraries that a wheel's Python code opens with ctypes or cffi, and in which order, without running it.

The code is followed from the top-level packages, through imports and calls. The value of an expression is the string
literals that it may be made of, which is enough to tell which of the wheel's files a path names.
"""

import ast
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from provisor.audit.link_graph import InstalledBinary, is_sample
from provisor.audit.usage.python_modules import MAX_NAME_LENGTH, PythonModules, get_last_name, resolve_base, survives

_OPENERS = ("CDLL", "PyDLL", "WinDLL", "OleDLL", "LoadLibrary", "dlopen", "load_library")
GLOBAL = "RTLD_GLOBAL"
_LISTERS = ("listdir", "scandir", "iterdir", "walk")
_LOAD_ERRORS = ("OSError", "IOError", "EnvironmentError", "Exception", "BaseException")
# A test of the system, or of whether a file is there, does not make a load depend on the user.
_SETTLED_TEST = re.compile(r"platform|system|uname|^name$|exists|is_?file|is_?dir|(?i:linux|darwin|macos|windows)")
_MAX_STEPS = 400_000
_MAX_PARSED_LINES = 30_000
_MAX_CALL_DEPTH = 8
_MAX_STRINGS = 256


@dataclass(frozen=True)
class Load:
    """One call that opens a library."""

    strings: tuple[str, ...]
    importers: tuple[str, ...]
    """The modules that are being imported at that time, the outermost first."""
    is_on_import: bool
    """Whether it runs whenever a top-level package is imported."""
    is_guarded: bool
    follows_dependency: bool
    """Whether another distribution may have been imported before it."""

    @property
    def is_global(self) -> bool:
        """Whether later libraries can bind to its symbols without linking it."""
        return GLOBAL in self.strings


@dataclass(eq=False)
class _Scope:
    module: str
    parent: "_Scope | None" = None
    values: dict[str, "_Value"] = field(default_factory=dict)
    stars: list["_Scope"] = field(default_factory=list)

    def get(self, name: str) -> "_Value":
        if name in self.values:
            return self.values[name]
        starred = next((scope.values[name] for scope in self.stars if name in scope.values), ())
        return self.parent.get(name) if self.parent else starred

    def add(self, name: str, value: "_Value") -> None:
        self.values[name] = _join([self.values.get(name, ()), value])


@dataclass(frozen=True)
class _Function:
    node: ast.FunctionDef
    scope: _Scope


_Value = tuple[str | _Function | _Scope, ...]
"""All that an expression may be made of. A scope stands for a module or a class."""


def _join(values: Iterable[_Value]) -> _Value:
    return tuple(dict.fromkeys(item for value in values for item in value))[:_MAX_STRINGS]


@dataclass(frozen=True)
class _Context:
    importers: tuple[str, ...] = ()
    calls: tuple[_Function, ...] = ()
    is_on_import: bool = False
    is_guarded: bool = False


class PythonLoads:
    def __init__(self, modules: PythonModules, extensions: Sequence[str]) -> None:
        """`extensions` are the names of the wheel's extension modules."""
        self.loads: list[Load] = []
        self._modules, self._openers = modules, set(modules.search(*_OPENERS))
        self._scopes: dict[str, _Scope] = {}
        self._loads_before: dict[str, int] = {}
        self._uncalled: dict[_Function, None] = {}
        self._steps = self._lines = 0
        self._has_dependency = False
        if not self._openers:
            return
        tops = (name for name, member in modules.sources.items() if "." not in name and not is_sample(member))
        for name in tops:
            self._start_import(name, _Context(is_on_import=True))
        for name in (*(name.rpartition(".")[0] for name in extensions), *sorted(self._openers)):
            self._start_import(name, _Context())
        while self._uncalled:
            with suppress(RecursionError):
                self._call(next(iter(self._uncalled)), [], {}, _Context())

    def list_before(self, module: str) -> list[Load]:
        """Return the loads that come before a module's first import."""
        if module in self._loads_before:
            return self.loads[: self._loads_before[module]]
        return [load for load in self.loads if any(module.startswith(f"{name}.") for name in load.importers)]

    def _start_import(self, name: str, context: _Context) -> None:
        with suppress(RecursionError):
            self._import(name, context)

    def _import(self, name: str, context: _Context) -> _Scope:
        parent, _, last = name[:MAX_NAME_LENGTH].rpartition(".")
        package = self._import(parent, context) if parent else None
        if name not in self._scopes:
            scope = self._scopes[name] = _Scope(name)
            self._loads_before[name] = len(self.loads)
            if package and name in self._modules.sources:
                package.add(last, (scope,))
            is_affordable = self._lines < _MAX_PARSED_LINES or name in self._openers
            self._has_dependency |= not is_affordable or self._modules.is_foreign(name)
            if is_affordable and self._steps < _MAX_STEPS and (tree := self._modules.parse(name)):
                self._lines += (tree.body[-1].end_lineno or 0) if tree.body else 0
                self._run(tree.body, scope, replace(context, importers=(*context.importers, name), calls=()))
        return self._scopes[name]

    def _run(self, body: Sequence[ast.stmt], scope: _Scope, context: _Context) -> None:
        for index, node in enumerate(body):
            if isinstance(node, ast.If):
                self._evaluate(node.test, scope, context)
                is_settled = any(_SETTLED_TEST.search(get_last_name(item)) for item in ast.walk(node.test))
                branch = context if is_settled else replace(context, is_on_import=False)
                self._run(node.body, scope, branch)
                self._run(node.orelse, scope, branch)
                context = branch if isinstance(node.body[-1], ast.Return | ast.Continue) else context
            elif isinstance(node, ast.Try | ast.With):
                is_guarded = context.is_guarded or survives(node, _LOAD_ERRORS, body[index + 1 :])
                self._run_guarded(node, scope, context, is_guarded)
            else:
                self._run_statement(node, scope, context)

    def _run_guarded(self, node: ast.Try | ast.With, scope: _Scope, context: _Context, is_guarded: bool) -> None:
        for item in node.items if isinstance(node, ast.With) else ():
            self._assign([item.optional_vars], self._evaluate(item.context_expr, scope, context), scope)
        self._run(node.body, scope, replace(context, is_guarded=is_guarded))
        if isinstance(node, ast.Try):
            for handler in node.handlers:
                self._run(handler.body, scope, replace(context, is_on_import=False))
            self._run([*node.orelse, *node.finalbody], scope, replace(context, is_guarded=is_guarded))

    def _run_statement(self, node: ast.stmt, scope: _Scope, context: _Context) -> None:
        if isinstance(node, ast.Import):
            for alias in node.names:
                module, top = self._import(alias.name, context), alias.name.partition(".")[0]
                scope.add(alias.asname or top, (module if alias.asname else self._scopes[top],))
        elif isinstance(node, ast.ImportFrom):
            module = self._import(resolve_base(node, self._modules.get_package(scope.module)), context)
            for alias in node.names:
                if alias.name == "*":
                    scope.stars.append(module)
                elif not module.get(alias.name):
                    self._import(f"{module.module}.{alias.name}", context)
                scope.add(alias.asname or alias.name, module.get(alias.name))
        elif isinstance(node, ast.FunctionDef):
            scope.add(node.name, (function := _Function(node, scope),))
            if scope.module in self._openers and not context.calls:
                self._uncalled[function] = None
        elif isinstance(node, ast.ClassDef):
            scope.add(node.name, (inner := _Scope(scope.module, scope),))
            inner.values = {"self": (inner,), "cls": (inner,)}
            self._run(node.body, inner, context)
        elif isinstance(node, ast.For | ast.While):
            if isinstance(node, ast.For):
                self._assign([node.target], self._evaluate(node.iter, scope, context), scope)
            self._run([*node.body, *node.orelse], scope, context)
        elif isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            value = self._evaluate(node.value, scope, context)
            # At the top of a module, an assignment replaces the earlier value. In a branch, either may remain.
            if not (node.col_offset or isinstance(node, ast.AugAssign)) and isinstance(targets[0], ast.Name):
                scope.values.pop(targets[0].id, None)
            self._assign(targets, value, scope)
        elif isinstance(node, ast.Return):
            scope.add("return", self._evaluate(node.value, scope, context))
        elif isinstance(node, ast.Expr):
            self._evaluate(node.value, scope, context)

    def _assign(self, targets: Iterable[ast.expr | None], value: _Value, scope: _Scope) -> None:
        for node in (node for target in targets if target and value for node in ast.walk(target)):
            if isinstance(node, ast.Name):
                scope.add(node.id, value)

    def _evaluate(self, node: ast.AST | None, scope: _Scope, context: _Context) -> _Value:
        self._steps += 1
        if node is None or isinstance(node, ast.Lambda) or self._steps > _MAX_STEPS:
            return ()
        if isinstance(node, ast.Constant):
            return (node.value,) if isinstance(node.value, str) and len(node.value) < _MAX_STRINGS else ()
        if get_last_name(node) == GLOBAL:
            return (GLOBAL,)
        if isinstance(node, ast.Name):
            return scope.get(node.id)
        if isinstance(node, ast.Attribute):
            owners = self._evaluate(node.value, scope, context)
            return _join(item.values.get(node.attr, ()) if isinstance(item, _Scope) else (item,) for item in owners)
        if isinstance(node, ast.Call):
            return self._evaluate_call(node, scope, context)
        for loop in getattr(node, "generators", ()):
            self._assign([loop.target], self._evaluate(loop.iter, scope, context), scope)
        parts = (child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr))
        value = _join([self._evaluate(child, scope, context) for child in parts])
        if isinstance(node, ast.Yield | ast.YieldFrom):
            scope.add("return", value)
        return value

    def _evaluate_call(self, node: ast.Call, scope: _Scope, context: _Context) -> _Value:
        name, callees = get_last_name(node.func), self._evaluate(node.func, scope, context)
        arguments = [self._evaluate(item, scope, context) for item in node.args]
        keywords = {item.arg: self._evaluate(item.value, scope, context) for item in node.keywords}
        given = _join([*arguments, *keywords.values()])
        constructors = (item.values.get("__init__", ()) for item in callees if isinstance(item, _Scope))
        if functions := [item for item in _join([callees, *constructors]) if isinstance(item, _Function)]:
            results = [self._call(function, arguments, keywords, context) for function in functions]
            return _join([*results, tuple(item for item in callees if isinstance(item, _Scope))])
        if name in _OPENERS:
            strings = tuple(item for item in given if isinstance(item, str))
            load = Load(strings, context.importers, context.is_on_import, context.is_guarded, self._has_dependency)
            self.loads.append(load)
            return ()
        if name in ("append", "extend", "insert", "add") and isinstance(node.func, ast.Attribute):
            self._assign([node.func.value], given, scope)
        return _join([callees, given, ("*",) * (name in _LISTERS)])

    def _call(
        self, function: _Function, arguments: list[_Value], keywords: dict[str | None, _Value], context: _Context
    ) -> _Value:
        self._uncalled.pop(function, None)
        self._steps += len(function.node.body)
        if function in context.calls or len(context.calls) > _MAX_CALL_DEPTH or self._steps > _MAX_STEPS:
            return ()
        scope, signature = _Scope(function.scope.module, function.scope), function.node.args
        names = [item.arg for item in (*signature.posonlyargs, *signature.args) if item.arg not in ("self", "cls")]
        for name, default in zip(reversed(names), reversed(signature.defaults), strict=False):
            scope.values[name] = self._evaluate(default, function.scope, context)
        scope.values |= zip(names, arguments, strict=False)
        scope.values |= {name: value for name, value in keywords.items() if name}
        if signature.vararg:
            scope.values[signature.vararg.arg] = _join(arguments[len(names) :])
        self._run(function.node.body, scope, replace(context, calls=(*context.calls, function)))
        return scope.values.get("return", ())


def match_libraries(load: Load, libraries: Sequence[InstalledBinary]) -> list[InstalledBinary]:
    """Return the libraries that a load names: by file name, or else without prefix and suffix, or by a pattern."""
    words = {word for text in load.strings for word in re.split(r"[/\\]", text)}
    stems = {_to_stem(word) for word in words} - {""}
    patterns = [word for word in words if "*" in word and word.count("*") < 5 and word != "**"]
    found = (
        [item for item in libraries if item.name in words]
        or [item for item in libraries if _to_stem(item.name) in stems]
        or [item for item in libraries if any(fnmatchcase(item.name, pattern) for pattern in patterns)]
    )
    # Of several folders that have such a file, it is the one that the code says most of.
    words.update(part for name in load.importers[-1:] for part in name.split("."))
    scores = [len(words.intersection(item.member.split("/")[:-1])) for item in found]
    is_exact = any(item.name in words for item in found)
    best: dict[str, int] = {}
    for item, score in zip(found, scores, strict=True):
        best[item.name * is_exact] = max(score, best.get(item.name * is_exact, 0))
    return [item for item, score in zip(found, scores, strict=True) if score == best[item.name * is_exact]]


def _to_stem(name: str) -> str:
    """Return foo for libfoo.so.1, foo.dll and libfoo-1a2b3c4d.so."""
    return re.sub(r"^lib|(-[0-9a-f]{8,})?(\..*)?$", "", name)
