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
        """The variables that make tools trust a copy of `ca_bundle` at that path."""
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
    """Both spellings, since tools differ in which they read."""
    found = {name: os.environ.get(name) or os.environ.get(name.upper()) for name in _PROXIES}
    return {key: value for name, value in found.items() if value for key in (name, name.upper())}


def _indexes(pip: Mapping[str, str], uv: Mapping[str, str]) -> dict[str, str]:
    """pip and uv each ignore the other's settings, and a build may use either."""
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
    """Folders of this host mean nothing in a container. uv allows `name=URL`."""
    words = (
        word if word.startswith(_URL_SCHEMES) else word.partition("=")[2] for word in text.split()
    )
    return [word for word in words if word.startswith(_URL_SCHEMES)]


def _config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _on_windows(file: str) -> list[Path]:
    """The machine's, then the user's."""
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
    """Under the names of uv's variables. `[pip]` outranks the top of the file, as in uv."""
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
        with contextlib.suppress(OSError, UnicodeError):
            for line in file.read_text(encoding="utf-8").splitlines():
                key, _, value = line.partition(":")
                if key == "channel_alias" and (
                    urls := _urls(value.replace('"', " ").replace("'", " "))
                ):
                    return urls[0]
    return None


def _ca_bundle(pip: Mapping[str, str]) -> Path | None:
    """The bundle that the user chose, else the system's, which holds a company's own CA."""
    named = [os.environ.get(name) for name in _CA_VARIABLES]
    for candidate in (*named, pip.get("cert"), ssl.get_default_verify_paths().cafile):
        if candidate and Path(candidate).is_file():
            return Path(candidate).absolute()
    return None
