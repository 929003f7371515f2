"""Keys, ports and the clock."""

import errno
import shlex
import socket
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from substrate.base.errors import SubstrateError
from substrate.base.finding import Finding, Level
from substrate.base.home import Announcement, Home, read_key
from substrate.base.network.addresses import Address
from substrate.config.model import Config, Settings
from substrate.kernel.adapter import installed_adapters
from substrate_identity.tokens import CLOCK_SKEW_SECONDS

_NOTICEABLE_SECONDS = 5
_LEVELS = {"hidden": Level.OK, "in reach": Level.WARNING, "not started": Level.BROKEN}


def key_findings(home: Home, config: Config | None) -> list[Finding]:
    folder = home.broker_key.parent
    try:
        keys = sorted(path for path in folder.iterdir() if path.suffix == ".pem") if folder.exists() else []
        found = [*_unusable(keys), *_exposed(home, config), *_given_to_providers(home, config)]
    except OSError as error:
        message = f"Cannot read {error.filename}: {error.strerror}. Run this as the broker's user."
        return [Finding("keys", Level.BROKEN, message)]
    if any(finding.level is not Level.OK for finding in found):
        return found
    sound = f"Those in {folder} are sound, and closed to other users."
    return [Finding("keys", Level.OK, sound if keys else "There are none yet. The first start makes them."), *found]


def _unusable(keys: list[Path]) -> Iterator[Finding]:
    for path in keys:
        try:
            read_key(path)
        except SubstrateError as error:
            yield Finding("keys", Level.BROKEN, error.message)


def _exposed(home: Home, config: Config | None) -> Iterator[Finding]:
    # A group may read a TLS key, as Debian's ssl-cert does.
    tls = [(config.settings.tls.key, 0o007, "o-rwx")] if config and config.settings.tls else []
    for path, too_much, mode in ((home.path, 0o022, "700"), (home.broker_key.parent, 0o022, "700"), *tls):
        if path.exists() and path.stat().st_mode & too_much:
            message = f"Other users have too many rights to {path}. Run `chmod {mode} {shlex.quote(str(path))}`."
            yield Finding("keys", Level.WARNING, message)


def _given_to_providers(home: Home, config: Config | None) -> Iterator[Finding]:
    if config:
        for one in (one for adapter in installed_adapters() for one in adapter.exposures(config, home)):
            yield Finding("keys", _LEVELS[one.outcome], config.source.describe(one.where, one.account))


def port_findings(config: Config | None, running: Announcement | None) -> Iterator[Finding]:
    if running:
        urls = filter(None, [running.grpc_url, running.http_url, *(running.doors or {}).values()])
        held = ", ".join(dict.fromkeys(urlsplit(url).netloc for url in urls))
        yield Finding("ports", Level.OK, f"This broker, process {running.pid}, holds {held}.")
        return
    settings = config.settings if config else Settings()
    doors = {f"doors.{name}": address for name, address in settings.doors.items() if address != "off"}
    for key, text in {"grpc": settings.grpc, "http": settings.http, **doors}.items():
        address = Address.parse(text)
        if cause := _why_taken(address):
            yield Finding("ports", Level.BROKEN, f"{address} {cause}, or change `{key}` in the config.")
        elif address.port and key != "grpc" and text == settings.grpc:
            yield Finding("ports", Level.BROKEN, f"`grpc` and `{key}` are both {address}. Change one.")
        elif not (address.is_loopback or settings.tls):
            message = f"{address} can be reached from other machines. Add `tls`, or serve with --insecure."
            yield Finding("ports", Level.WARNING, message)
        else:
            yield Finding("ports", Level.OK, f"{address} is free for `{key}`.")


def _why_taken(address: Address) -> str | None:
    """It binds without listening, so nobody can connect."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in address.host else socket.AF_INET) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((address.host, address.port))
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            return f"is in use by another program. Stop it (`lsof -i :{address.port}` names it)"
        return f"cannot be used ({error.strerror}). Check this machine's addresses and your rights"
    return None


def clock_against(other: str, ahead_ms: int) -> Finding:
    """`ahead_ms` is by how much this machine's clock is ahead of the other."""
    seconds = abs(ahead_ms) / 1000
    if seconds < _NOTICEABLE_SECONDS:
        return Finding("clock", Level.OK, f"It agrees with {other}.")
    return Finding(
        "clock",
        Level.BROKEN if seconds >= CLOCK_SKEW_SECONDS else Level.WARNING,
        f"It is {seconds:.0f}s {'ahead of' if ahead_ms > 0 else 'behind'} {other}. "
        "Turn on time synchronisation (NTP) on each machine.",
    )
