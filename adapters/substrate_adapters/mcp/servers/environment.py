"""What a child inherits of the broker's environment: enough for `npx` and `uvx` to work, and no more."""

from collections.abc import Mapping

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


def inherited(environment: Mapping[str, str], *, same_user: bool) -> dict[str, str]:
    allowed = _GENERAL | _PERSONAL if same_user else _GENERAL
    # Proxy and npm settings are read in either case.
    return {name: value for name, value in environment.items() if name.upper() in allowed or name.startswith("LC_")}
