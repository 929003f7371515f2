"""The broker on this machine, as commands that edit its config find it."""

from contextlib import suppress
from pathlib import Path

from substrate.base.errors import Reason, SubstrateError
from substrate.base.home import Home
from substrate.cli.session import Session
from substrate.config.load import load_config


def is_running(session: Session) -> bool:
    if session.home.announcement() is None:
        return False
    try:
        session.ask("admin.status")
    except SubstrateError as error:
        if error.reason != Reason.BROKER_UNREACHABLE:
            raise
        return False
    return True


def config_path(home: Home, *, running: bool) -> Path:
    """The config in force, or else the last one used, unless that was a client's file."""
    said = home.announcement()
    if said is None:
        return home.config
    with suppress(SubstrateError):
        if not running and load_config(Path(said.config)).owner:
            return home.config
    return Path(said.config)
