"""How this host reaches package indexes, in a form that containers can use.

The files are read here because asking is no better: `pip config list` takes most of a second and
pip may be absent, and uv shows its settings only in a form that is meant for debugging.
"""

import configparser
import contextlib
import os
import ssl
import sys
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePath

import yaml

from manyforge.logs import Masker, secrets_in

_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_CA_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "CONDA_SSL_VERIFY",
    "MAMBA_SSL_VERIFY",
)
_PASSED = (
    "PIP_DEFAULT_TIMEOUT",
    "PIP_RETRIES",
    "UV_HTTP_TIMEOUT",
    "UV_HTTP_RETRIES",
    "UV_INDEX_STRATEGY",
)
_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL")
_URL_SCHEMES = ("http://", "https://")


@dataclass(frozen=True, kw_only=True)
class HostAccess:
    env: Mapping[str, str] = field(default_factory=dict)
    ca_bundle: Path | None = None
    secrets: tuple[str, ...] = ()  # the passwords and tokens in `env`

    def ca_env(self, path_in_container: PurePath | str) -> dict[str, str]:
        """Return the environment variables that make tools trust a copy of `ca_bundle` there."""
        return dict.fromkeys(_CA_VARIABLES, str(path_in_container)) if self.ca_bundle else {}

    def masked(self, text: str) -> str:
        return Masker(self.secrets).mask(text)


def host_access() -> HostAccess:
    pip = _pip_settings()
    env = {**_proxies(), **_indexes(pip, _uv_settings())}
    env |= {name: os.environ[name] for name in _PASSED if os.environ.get(name)}
    alias = os.environ.get("CONDA_CHANNEL_ALIAS") or os.environ.get("MAMBA_CHANNEL_ALIAS")
    if alias := alias or _conda_alias():
        env |= {"CONDA_CHANNEL_ALIAS": alias, "MAMBA_CHANNEL_ALIAS": alias}
    secrets = set(secrets_in(" ".join(env.values()).replace(",", " ").split()))
    return HostAccess(env=env, ca_bundle=_ca_bundle(pip), secrets=tuple(sorted(secrets)))


def _proxies() -> dict[str, str]:
    """Return the proxy variables in lower and upper case, since tools differ in what they read."""
    found = {name: os.environ.get(name) or os.environ.get(name.upper()) for name in _PROXIES}
    return {key: value for name, value in found.items() if value for key in (name, name.upper())}


def _indexes(pip: Mapping[str, str], uv: Mapping[str, str]) -> dict[str, str]:
    """Give pip and uv each other's index settings, because a build may use either."""
    env: dict[str, str] = {}
    variables = (os.environ.get(name) for name in _INDEX_VARIABLES)
    chosen = filter(None, (*variables, uv.get("index-url"), pip.get("index-url")))
    if index := _urls(next(chosen, "")):
        env |= {"PIP_INDEX_URL": index[0], "UV_DEFAULT_INDEX": index[0]}
    uv_extras = _urls(f"{uv.get('index', '')} {uv.get('extra-index-url', '')}")
    pip_extras = _urls(pip.get("extra-index-url", ""))
    if extras := " ".join(dict.fromkeys(uv_extras + pip_extras)):
        env |= {"PIP_EXTRA_INDEX_URL": extras, "UV_EXTRA_INDEX_URL": extras}
    links = _urls(f"{uv.get('find-links', '').replace(',', ' ')} {pip.get('find-links', '')}")
    if links:
        env |= {"PIP_FIND_LINKS": " ".join(links), "UV_FIND_LINKS": ",".join(links)}
    if hosts := " ".join(f"{uv.get('insecure-host', '')} {pip.get('trusted-host', '')}".split()):
        env |= {"PIP_TRUSTED_HOST": hosts, "UV_INSECURE_HOST": hosts}
    return env


def _urls(text: str) -> list[str]:
    """Return the URLs in `text`, also from uv's `name=URL`. A host's folder is useless there."""
    words = (
        word if word.startswith(_URL_SCHEMES) else word.partition("=")[2] for word in text.split()
    )
    return [word for word in words if word.startswith(_URL_SCHEMES)]


def _config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _on_windows(file: str) -> list[Path]:
    """Return the file's paths on Windows: the machine's, then the user's."""
    folders = map(os.environ.get, ("PROGRAMDATA", "APPDATA"))
    return [Path(folder, file) for folder in folders if folder]


def _variables(prefix: str) -> dict[str, str]:
    return {
        name.removeprefix(prefix).lower().replace("_", "-"): value
        for name, value in os.environ.items()
        if name.startswith(prefix) and value
    }


def _pip_settings() -> dict[str, str]:
    chosen = os.environ.get("PIP_CONFIG_FILE")
    files = [
        Path("/etc/xdg/pip/pip.conf"),
        Path("/etc/pip.conf"),
        Path.home() / ".pip/pip.conf",
        Path.home() / "Library/Application Support/pip/pip.conf",
        _config_home() / "pip/pip.conf",
        *_on_windows("pip/pip.ini"),
        Path(sys.prefix) / ("pip.ini" if sys.platform == "win32" else "pip.conf"),
        *([Path(chosen)] if chosen else []),
    ]
    settings: dict[str, str] = {}
    for file in files if chosen != os.devnull else ():
        parser = configparser.RawConfigParser()
        with contextlib.suppress(configparser.Error, UnicodeError):
            parser.read(file, encoding="utf-8")
        for section in filter(parser.has_section, ("global", "install")):
            settings |= {key.replace("_", "-"): value for key, value in parser.items(section)}
    return settings | _variables("PIP_")


def _uv_file(file: Path) -> dict[str, str]:
    """Read uv's settings under the names of its variables. As in uv, `[pip]` takes precedence."""
    document = tomllib.loads(file.read_text(encoding="utf-8"))
    table = document | document.get("pip", {})
    indexes = [index for index in table.get("index", ()) if not index.get("explicit")]
    lists = {
        "index-url": [index["url"] for index in indexes if index.get("default")][:1]
        or [table.get("index-url", "")],
        "index": [index["url"] for index in indexes if not index.get("default")],
        "extra-index-url": table.get("extra-index-url", ()),
        "find-links": table.get("find-links", ()),
        "insecure-host": table.get("allow-insecure-host", ()),
    }
    return {name: " ".join(values) for name, values in lists.items() if any(values)}


def _uv_settings() -> dict[str, str]:
    files = [Path("/etc/uv/uv.toml"), _config_home() / "uv/uv.toml", *_on_windows("uv/uv.toml")]
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        files = [Path(chosen)]
    settings: dict[str, str] = {}
    for file in () if os.environ.get("UV_NO_CONFIG") else files:
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
            settings |= _uv_file(file)
    return settings | _variables("UV_")


def _conda_alias() -> str | None:
    for file in (Path.home() / ".mambarc", Path.home() / ".condarc", Path("/etc/conda/.condarc")):
        with contextlib.suppress(OSError, yaml.YAMLError):
            settings = yaml.safe_load(file.read_bytes())
            if isinstance(settings, dict) and (urls := _urls(str(settings.get("channel_alias")))):
                return urls[0]
    return None


def _ca_bundle(pip: Mapping[str, str]) -> Path | None:
    """Return the bundle that the user chose, or else the system's, which has a company's CA."""
    named = [os.environ.get(name) for name in _CA_VARIABLES]
    for candidate in (*named, pip.get("cert"), ssl.get_default_verify_paths().cafile):
        if candidate and Path(candidate).is_file():
            return Path(candidate).absolute()
    return None
