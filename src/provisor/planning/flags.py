"""Applies a project's own flags: to the selection first, and then to each cell."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from provisor.manifest.flags import Choice, Flag, Flags
from provisor.manifest.model import Manifest
from provisor.manifest.values import dashed
from provisor.planning.model import Cell, GivenFlags, Selection
from provisor.support.errors import UsageError, suggest
from provisor.support.spelling import describe_unknown, describe_unsupported


def apply_flags(manifest: Manifest, selection: Selection, kinds: Collection[str] = ()) -> Selection:
    """Check the selection's flags, add those that they imply, and select what they name. `kinds` are to be packed.

    Applying them to the result again changes nothing.
    """
    if not selection.flags:
        return selection
    flags = manifest.flags
    given = _add_implied(flags, _read_given(flags, selection.flags))
    _check_combination(flags, given, kinds)
    chosen = list(list_choices(flags, given))
    providers = [*selection.providers, *(name for _, choice in chosen for name in choice.providers)]
    return replace(
        selection,
        flags=given,
        flavor=_choose_one("flavor", selection.flavor, chosen),
        platform=_choose_one("platform", selection.platform, chosen),
        providers=tuple(dict.fromkeys(providers)),
    )


def _read_given(flags: Flags, written: Mapping[str, object]) -> GivenFlags:
    names = {dashed(name): name for name in flags}
    words = {word.removeprefix("--"): value for word, value in written.items()}
    if unknown := [f"--{word}" for word in words if dashed(word) not in names]:
        known = [f"--{name}" for name, flag in flags.items() if not flag.unsupported]
        raise UsageError(describe_unknown("flag", unknown, known))
    pairs = ((names[dashed(word)], value) for word, value in words.items() if value is not None and value is not False)
    return {name: _read_values(name, flags[name], value) for name, value in pairs}


def _read_values(name: str, flag: Flag, value: object) -> tuple[str, ...]:
    items = () if value is True else value if isinstance(value, list | tuple) else (value,)
    texts = tuple(map(str, items))
    if flag.is_switch:
        if texts:
            raise UsageError(f"--{name} is a switch, and takes no value. Give True or False.")
        return ()
    if not texts and flag.const is None:
        raise UsageError(f"--{name} needs a value. Give it one.")
    if len(texts) > 1 and not flag.many:
        raise UsageError(f"--{name} takes one value, and has {len(texts)}. Give it one.")
    texts = texts or tuple(filter(None, [flag.const]))
    if flag.path and not all(texts):
        raise UsageError(f"--{name} needs a path, and its value is empty. Give it one.")
    if flag.path:
        texts = tuple(Path(text).absolute().as_posix() for text in texts)
    return tuple(_spell_choice(name, flag, text) for text in texts) if flag.choices else texts


def _spell_choice(name: str, flag: Flag, text: str) -> str:
    """Return a value as the manifest spells it, whatever its case."""
    if text in flag.choices or any(fnmatchcase(text, pattern) for pattern in flag.choices):
        return text
    for choice in flag.choices:
        if choice.lower() == text.lower():
            return str(choice)
    raise UsageError(f'--{name} cannot be "{text}". {suggest(text, flag.choices)}')


def list_choices(flags: Flags, given: Mapping[str, Sequence[str]]) -> Iterator[tuple[str, Choice]]:
    """Yield each given flag and then its values' choices, in the manifest's order, with their spelling in messages."""
    for name, flag in flags.items() if given else ():
        if name in given:
            yield f"--{name}", flag
            for pattern, choice in flag.choices.items():
                if values := [text for text in given[name] if text == pattern or fnmatchcase(text, pattern)]:
                    yield f"--{name} {values[0]}", choice


def _add_implied(flags: Flags, given: GivenFlags) -> GivenFlags:
    while implied := {name for _, item in list_choices(flags, given) for name in item.implies} - given.keys():
        given = {**given, **{name: _read_values(name, flags[name], True) for name in implied}}
    return {name: given[name] for name in flags if name in given}


def _list_conflicts(flags: Flags, given: GivenFlags) -> Iterator[tuple[str, str]]:
    for label, choice in list_choices(flags, given):
        yield from ((label, f"--{other}") for other in choice.conflicts if other in given)


def _add_needed(flags: Flags, given: GivenFlags, name: str) -> GivenFlags:
    return _add_implied(flags, {name: _read_values(name, flags[name], True), **given})


def _check_combination(flags: Flags, given: GivenFlags, kinds: Collection[str]) -> None:
    """Raise with every reason why these flags cannot be given together."""
    problems = [f"{one} and {other} cannot be combined. Leave one out." for one, other in _list_conflicts(flags, given)]
    complete = add_needed_flags(flags, given, kinds)
    for name, flag in flags.items():
        if name not in complete and (needing := [kind for kind in flag.needed_by if kind in kinds]):
            for pair in _list_conflicts(flags, _add_needed(flags, complete, name)):
                clash = " and ".join(pair)
                problems.append(f"--{needing[0]} needs --{name}, but {clash} cannot be combined. Leave one out.")
    for label, choice in list_choices(flags, given):
        problems += [f"{label} needs --{other}. Add it." for other in choice.requires if other not in complete]
        if choice.unsupported:
            problems.append(describe_unsupported(label, choice.unsupported))
    if problems:
        raise UsageError("\n  ".join(problems))


def _choose_one(key: str, own: str | None, chosen: Sequence[tuple[str, Choice]]) -> str | None:
    sources = {own: f"--{key}"} if own else {}
    for label, choice in chosen:
        if value := getattr(choice, key):
            sources.setdefault(str(value), label)
    if len(sources) > 1:
        each = ", and ".join(f'{label} selects {key} "{value}"' for value, label in sources.items())
        raise UsageError(f"{each}. Leave one of them out.")
    return next(iter(sources), None)


def add_needed_flags(flags: Flags, given: GivenFlags, kinds: Collection[str]) -> GivenFlags:
    """Add the flags that these kinds of package need, except those that the given ones rule out."""
    for name, flag in flags.items():
        if any(kind in kinds for kind in flag.needed_by):
            more = _add_needed(flags, given, name)
            given = given if any(_list_conflicts(flags, more)) else more
    return given


def find_refusal(cell: Cell) -> str | None:
    """Return why an override refuses some of the flags in this cell, if one does."""
    pairs = [(label, item.unsupported) for label, item in list_choices(cell.settings.flags, cell.flags)]
    reasons = [describe_unsupported(f"in {cell.id}, {label}", reason) for label, reason in pairs if reason]
    return "\n  ".join(reasons) or None


def list_flag_values(flags: Flags, given: GivenFlags) -> dict[str, str]:
    """Return the text of `{flag:NAME}` for every flag, given or not."""

    def spell(name: str, flag: Flag) -> str:
        if name not in given:
            return flag.default if flag.default is not None else "OFF" * flag.is_switch
        return ";".join(given[name]) if not flag.is_switch else "ON" if flag.const is None else flag.const

    return {name: spell(name, flag) for name, flag in flags.items()}
