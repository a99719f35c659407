"""Read the user's index, mirror, proxy and certificate settings from pip's and conda's configuration.

uv and rattler read their own settings and the usual variables, but neither reads pip's files or conda's.
"""

import configparser
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from provisor.support.environment import environ
from provisor.support.errors import Location, UsageError
from provisor.support.files import display, local_path, read_text

_CHANNEL = "conda-forge"
_DEFAULT_ALIAS = "https://conda.anaconda.org"


def _list_pip_files() -> Iterator[Path]:
    """Yield pip's configuration files, lowest precedence first. See "Configuration" in pip's manual."""
    from platformdirs import site_config_dir, user_config_path

    named = environ().get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return
    name = "pip.ini" if os.name == "nt" else "pip.conf"
    for folder in site_config_dir("pip", appauthor=False, multipath=True).split(os.pathsep):
        yield Path(folder, name)
    yield Path("/etc", name)
    if not (named and Path(named).exists()):
        yield Path.home() / ("pip" if os.name == "nt" else ".pip") / name
        yield Path.home() / ".config/pip" / name
        yield user_config_path("pip", appauthor=False, roaming=True) / name
    yield Path(sys.prefix, name)
    yield from [Path(named)] if named else ()


def read_pip_settings() -> dict[str, str]:
    """Return the options that `pip install` would read from its files and variables, by option name."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in filter(os.path.isfile, _list_pip_files()):
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read_string(read_text(path))
        except configparser.Error as error:
            line = getattr(error, "lineno", None) or getattr(error, "errors", [(1,)])[0][0]
            raise UsageError(
                "pip's settings cannot be read here. Correct this line.", Location(display(path), line)
            ) from None
        for name in sections.keys() & parser.sections():
            sections[name] |= {key.replace("_", "-"): value for key, value in parser.items(name)}
    variables = {
        name[4:].lower().replace("_", "-"): value for name, value in environ().items() if name[:4] == "PIP_" and value
    }
    return {name: value for name, value in (sections["global"] | sections["install"] | variables).items() if value}


def list_find_links(pip: dict[str, str]) -> list[str]:
    """Return the pages and folders that uv's and pip's `find-links` name."""
    return list(filter(None, [*environ().get("UV_FIND_LINKS", "").split(","), *pip.get("find-links", "").split()]))


def forbids_indexes(pip: dict[str, str]) -> bool:
    return pip.get("no-index", "").lower() in ("1", "true", "yes", "on")


def translate_to_uv(pip: dict[str, str]) -> dict[str, str]:
    """Translate pip's settings into the variables that uv reads. The values can contain credentials."""
    extra = [url for url in pip.get("extra-index-url", "").split() if is_available(url)]
    return {
        # As pip does; uv would look no further than the first index that has the name.
        **_unless_set(["UV_INDEX_STRATEGY"], "unsafe-best-match" if extra else None),
        **_unless_set(["UV_DEFAULT_INDEX", "UV_INDEX_URL"], pip.get("index-url")),
        **_unless_set(["UV_INDEX", "UV_EXTRA_INDEX_URL"], " ".join(extra)),
        **_unless_set(["UV_INSECURE_HOST"], " ".join(pip.get("trusted-host", "").split())),
        **_unless_set(["SSL_CERT_FILE"], pip.get("cert")),
        **_unless_set(_proxy_variables("http"), pip.get("proxy")),
        **_unless_set(_proxy_variables("https"), pip.get("proxy")),
    }


def _unless_set(names: list[str], value: object) -> dict[str, str]:
    """Assign a value to the first of several equivalent variables, unless the user has set one of them."""
    is_needed = value and isinstance(value, str) and not any(name in environ() for name in names)
    return {names[0]: str(value)} if is_needed else {}


def _proxy_variables(scheme: str) -> list[str]:
    return [f"{scheme.upper()}_PROXY", f"{scheme}_proxy", "ALL_PROXY", "all_proxy"]


def _read_first(names: list[str]) -> str | None:
    return next((environ()[name] for name in names if name in environ()), None)


def is_available(location: str) -> bool:
    """Return whether an index is remote or exists locally. pip only warns of a missing one, but uv would stop."""
    if path := local_path(location):
        return path.exists()
    return "://" in location or Path(location).exists()


def _read_conda_settings() -> dict[str, Any]:
    import yaml

    home = Path.home()
    settings: dict[str, Any] = {}
    files = [Path("/etc/conda/.condarc"), Path("/etc/conda/condarc"), home / ".config/conda/.condarc"]
    files += [home / ".config/conda/condarc", home / ".conda/.condarc", home / ".conda/condarc"]
    files += [home / ".condarc", home / ".mambarc", Path(environ().get("CONDARC", ""))]
    for path in filter(os.path.isfile, files):
        try:
            content = yaml.safe_load(os.path.expandvars(read_text(path)))
        except yaml.YAMLError as error:
            line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
            raise UsageError(
                "conda's settings are not YAML here. Correct this line.", Location(display(path), line)
            ) from None
        settings |= content if isinstance(content, dict) else {}
    return settings


def conda_proxy_config() -> dict[str, str | list[str]]:
    """Translate conda's `proxy_servers` into rattler's `proxy-config`. The proxy variables take precedence."""
    servers = _read_conda_settings().get("proxy_servers")
    if not isinstance(servers, dict):
        return {}
    # Once it is given a proxy, rattler reads none of the variables itself.
    config: dict[str, str | list[str]] = {}
    for scheme in ("http", "https"):
        from_variable = _read_first(_proxy_variables(scheme))
        if (proxy := servers.get(scheme) if from_variable is None else from_variable) and isinstance(proxy, str):
            config[scheme] = proxy if "://" in proxy else f"http://{proxy}"
    exempt = (_read_first(["NO_PROXY", "no_proxy"]) or "").replace(",", " ").split()
    return config and config | {"non-proxy-hosts": exempt}


def conda_certificates() -> str | None:
    """Return the CA bundle that conda's `ssl_verify` names, if it names one."""
    path = _read_conda_settings().get("ssl_verify")
    return path if isinstance(path, str) and Path(path).is_file() else None


def conda_channel() -> str:
    """Return the URL of conda-forge, or of the user's mirror of it."""
    settings = _read_conda_settings()

    def entry(name: str, key: str) -> Any:
        return settings[name].get(key) if isinstance(settings.get(name), dict) else None

    if own := environ().get("PROVISOR_CONDA_MIRROR"):
        return own.rstrip("/") if "://" in own else Path(own).absolute().as_uri()
    if (mirrors := entry("mirrored_channels", _CHANNEL)) and isinstance(mirrors, list):
        return str(mirrors[0]).rstrip("/")
    listed = (str(item).rstrip("/") for item in settings.get("channels") or ())
    alias = environ().get("CONDA_CHANNEL_ALIAS") or settings.get("channel_alias") or _DEFAULT_ALIAS
    base = entry("custom_channels", _CHANNEL) or next((url for url in listed if url.endswith(f"/{_CHANNEL}")), alias)
    return f"{str(base).rstrip('/').removesuffix(f'/{_CHANNEL}')}/{_CHANNEL}"
