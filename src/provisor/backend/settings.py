"""Parses a build front end's config-settings."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from provisor.api import BuildOptions, Selection
from provisor.backend import ConfigSettings
from provisor.manifest.option_parsing import parse_count, parse_define, parse_waiver
from provisor.manifest.values import PIPELINES
from provisor.registry import TOOLKITS
from provisor.support.errors import UsageError, suggest

KEYS = (
    *("flavor", "providers", *TOOLKITS, "platform", "pipeline", "config", "defines", "manifest", "build-dir"),
    *("generator", "jobs", "nvcc-threads", "use-cache", "portable", "offline", "locked", "nightly", "test", "waive"),
)
_DEFINE, _HOME = "define.", "-home"
_SINGULAR = {"provider": "providers", "define": "defines"}
_SWITCHES = dict.fromkeys(("", "true", "1", "yes", "on"), True) | dict.fromkeys(("false", "0", "no", "off"), False)


@dataclass(frozen=True)
class Settings:
    manifest: Path | None
    options: BuildOptions


def read_settings(given: ConfigSettings) -> Settings:
    """Parse the config-settings. If a single-valued key is repeated, the last value wins."""
    values = _group_by_key(given or {})

    def text(key: str) -> str | None:
        return values[key][-1] if key in values else None

    def path(key: str) -> Path | None:
        return Path(written).expanduser() if (written := text(key)) else None

    def switch(key: str) -> bool:
        written = text(key)
        if written is not None and written.lower() not in _SWITCHES:
            raise UsageError(f'the config-setting {key} is "{written}". Write true or false.')
        return written is not None and _SWITCHES[written.lower()]

    def count(key: str) -> int | None:
        return parse_count(text(key), f"the config-setting {key}")

    if (pipeline := text("pipeline")) and pipeline not in PIPELINES:
        raise UsageError(f'there is no pipeline "{pipeline}". {suggest(pipeline, PIPELINES)}')
    selection = Selection(
        flavor=text("flavor"),
        providers=tuple(name for item in values.get("providers", ()) for name in re.findall(r"[^,;\s]+", item)),
        platform=text("platform"),
        toolkit_versions={name: version for name in TOOLKITS if (version := text(name))},
        pipeline=pipeline,
        defines=dict(parse_define(item, f"{_DEFINE}NAME=VALUE") for item in values.get("defines", ())),
    )
    options = BuildOptions(
        selection=selection,
        nightly=switch("nightly"),
        configs=tuple(values.get("config", ())[-1:]),
        build_dir=path("build-dir"),
        homes={key.removesuffix(_HOME): home for key in values if key.endswith(_HOME) and (home := path(key))},
        test=switch("test"),
        generator=text("generator") or BuildOptions.generator,
        jobs=count("jobs"),
        nvcc_threads=count("nvcc-threads"),
        compiler_cache=switch("use-cache"),
        portable=switch("portable"),
        offline=switch("offline"),
        locked=switch("locked"),
        waivers=tuple(parse_waiver(item, "the config-setting waive") for item in values.get("waive", ())),
    )
    return Settings(path("manifest"), options)


def _group_by_key(given: Mapping[str, str | Sequence[str]]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for written, value in given.items():
        texts = [str(item) for item in value] if isinstance(value, list | tuple) else [str(value)]
        key = written.lstrip("-").replace("_", "-")
        if written.startswith(_DEFINE):
            key, texts = "defines", [f"{written.removeprefix(_DEFINE)}={item}" for item in texts]
        key = _SINGULAR.get(key, key)
        if key not in KEYS and not key.endswith(_HOME):
            define = _DEFINE + (written.rpartition(".")[2] if "." in written else "NAME")
            choices = [*KEYS, define, *(name + _HOME for name in TOOLKITS)]
            raise UsageError(f'there is no config-setting "{written}". {suggest(written, choices)}')
        if texts:
            values.setdefault(key, []).extend(texts)
    return values
