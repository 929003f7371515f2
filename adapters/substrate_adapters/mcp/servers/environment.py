"""What a child inherits of the broker's environment: enough for `npx` and `uvx` to work, and no more.

The address of a proxy or a package index may hold a login. A process that answers agents gets the address without it.
An installer is first run once with it, to fetch the server, and from then on works from its cache.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from substrate.config.credentials import reads_as_words

# fmt: off
_PERSONAL = frozenset({
    "HOME", "LOGNAME", "SHELL", "USER", "TMPDIR",
    "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR", "XDG_STATE_HOME",
    "NPM_CONFIG_CACHE", "NPM_CONFIG_USERCONFIG", "PIP_CACHE_DIR", "UV_CACHE_DIR",
})
_GENERAL = frozenset({
    "PATH", "TERM", "TZ", "LANG", "LANGUAGE",
    "ALL_PROXY", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "NODE_USE_ENV_PROXY",
    "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "SSL_CERT_DIR", "SSL_CERT_FILE",
    "COREPACK_NPM_REGISTRY", "NPM_CONFIG_CAFILE", "NPM_CONFIG_HTTPS_PROXY", "NPM_CONFIG_PROXY", "NPM_CONFIG_REGISTRY",
    "PIP_CERT", "PIP_CONFIG_FILE", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "PIP_INDEX_URL", "PIP_TRUSTED_HOST",
    "UV_CONFIG_FILE", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS", "UV_INDEX", "UV_INDEX_URL",
    "UV_NATIVE_TLS",
})
# fmt: on

# A password may hold a bare / or @. A path may hold an @ too, but then no colon stands before it, or only a port's.
_LOGIN = re.compile(r"(?<=://)(?:[^/\s:@]*:(?!\d+/)\S+|[^/\s]+)@")
_LOGIN_WITHOUT_SCHEME = re.compile(r"^(?!\w+://).+@")
# Some indexes take a token as a part of the path, or in the query.
_TOKEN = re.compile(r"(?<=[/=])(?=[\w-]*\d)(?=[\w-]*[A-Za-z])[\w-]{16,}(?=[/&\s]|$)")
_AFTER_HOST = re.compile(r"https?://[^/?\s]+(\S*)")


@dataclass(frozen=True, slots=True)
class _Installer:
    programs: tuple[str, ...]
    reads: tuple[str, ...]
    """How its variables' names begin."""
    offline: Mapping[str, str]


_INSTALLERS = (
    _Installer(("npx", "npm", "pnpm", "pnpx"), ("NPM_", "COREPACK_"), {"npm_config_offline": "true"}),
    _Installer(("uvx", "uv"), ("UV_",), {"UV_OFFLINE": "1"}),
    _Installer(("pipx",), ("PIP_",), {}),
)


@dataclass(frozen=True, slots=True, repr=False)
class Inheritance:
    serving: dict[str, str]
    installing: dict[str, str] | None
    """For a first run that no agent talks to, where the command needs one."""
    withheld: dict[str, str]
    """The broker's variables that hold credentials, as it has them."""


def inherited(
    environment: Mapping[str, str], own: Mapping[str, str], programs: Collection[str], *, same_user: bool
) -> Inheritance:
    """`own` are the entry's variables, which pass as they are. `programs` are those that the command may run."""
    allowed = _GENERAL | _PERSONAL if same_user else _GENERAL
    # Proxy and npm settings are read in either case.
    whole = {name: value for name, value in environment.items() if name.upper() in allowed or name.startswith("LC_")}
    bare = {name: _without_login(name, value) for name, value in whole.items()}
    stated = set(map(str.upper, own))
    withheld = {name: value for name, value in whole.items() if value != bare[name] or _tokens(bare[name])}
    for name in [name for name in withheld if name.upper() in stated]:
        del withheld[name], bare[name]  # or the spelling without the login might be the one that is read
    installers = [one for one in _INSTALLERS if any(name in programs for name in one.programs)]
    read = tuple(start for one in installers for start in one.reads)
    needed = {name for name in withheld if name.upper().startswith(read) or (installers and is_proxy(name))}
    # An installer finds its cache by the index's address, so a token that is a part of that has to stay. Others get a
    # wrong address: with none, they would take a private package's name to the public index.
    serving = {name: value if name in needed else _without_tokens(value) for name, value in bare.items()}
    if not needed:
        return Inheritance({**serving, **own}, None, withheld)
    offline = {name: value for one in installers for name, value in one.offline.items()}
    installing = {**serving, **{name: withheld[name] for name in needed}, **own}
    return Inheritance({**serving, **offline, **own}, installing, withheld)


def credentials_in(variables: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Those of the addresses of proxies and indexes, each under a name that tells what it is."""
    for name, value in variables.items():
        if name.upper() in _GENERAL:
            yield name, f"http://{value}" if is_proxy(name) and "://" not in value else value
            yield from (("token", token) for token in _tokens(value))


def withheld_note(names: Sequence[str]) -> str:
    return (
        f"It runs without the credentials in the broker's {', '.join(names)}. If it needs them, pass them on, "
        f'as in `env: {{{names[0]}: "${{{names[0]}}}"}}`.'
    )


def is_proxy(name: str) -> bool:
    return name.upper().endswith("_PROXY") and name.upper() not in ("NO_PROXY", "NODE_USE_ENV_PROXY")


def locates_programs(name: str) -> bool:
    """Whether a path in this variable is for running the server, and no folder that it is given to serve."""
    return name.upper() in _GENERAL | _PERSONAL | {"PWD", "PYTHONPATH", "NODE_PATH", "TEMP", "TMP"}


def _without_login(name: str, value: str) -> str:
    return _LOGIN.sub("", _LOGIN_WITHOUT_SCHEME.sub("", value) if is_proxy(name) else value)


def _without_tokens(value: str) -> str:
    for token in _tokens(value):
        value = value.replace(token, "withheld")
    return value


def _tokens(value: str) -> list[str]:
    parts = (part for rest in _AFTER_HOST.findall(value) for part in _TOKEN.findall(rest))
    return [part for part in parts if not reads_as_words(part)]
