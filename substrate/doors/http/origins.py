"""Which names the HTTP listener answers to, and which web pages may use it.

A page can point a name of its own at the broker's address, and would then count as the same origin. So a name is
accepted only if the config knows it. An address cannot be pointed anywhere, and is always accepted.
"""

from fnmatch import fnmatchcase
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from substrate.config.model import Settings


def host_allowed(host: str, settings: Settings) -> bool:
    listeners = (settings.http, *(address for address in settings.doors.values() if address != "off"))
    return _host_allowed(host, settings.public_url, listeners, settings.allowed_hosts)


def origin_allowed(origin: str, host: str, settings: Settings, also: tuple[str, ...] = ()) -> bool:
    """`host` is the request's own, which has been accepted. `also` has the patterns of the door that is asked for."""
    origin = origin.lower()
    scheme, _, authority = origin.partition("://")
    if scheme in ("http", "https") and (authority == host.lower() or _is_loopback(_hostname(authority))):
        return True
    public = "/".join((settings.public_url or "").lower().split("/")[:3])
    return bool(origin) and (origin == public or _matches(origin, (*settings.allowed_origins, *also)))


@lru_cache(maxsize=64)
def _host_allowed(host: str, public_url: str | None, listeners: tuple[str, ...], allowed: tuple[str, ...]) -> bool:
    name = _hostname(host)
    known = ("localhost", *map(_hostname, listeners), urlsplit(public_url or "").hostname)
    return bool(name) and (_is_address(name) or name in known or _matches(name, allowed) or _matches(host, allowed))


def _matches(text: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(text.lower(), pattern.lower().rstrip("/")) for pattern in patterns)


def _hostname(authority: str) -> str:
    try:
        return "" if set(authority) & set("@/?#, ") else urlsplit(f"//{authority}").hostname or ""
    except ValueError:
        return ""


def _is_address(name: str) -> bool:
    try:
        ip_address(name)
    except ValueError:
        return False
    return True


def _is_loopback(name: str) -> bool:
    return name == "localhost" or (_is_address(name) and ip_address(name).is_loopback)
