"""A file of functions outside the broker, for `substrate provide FILE.py`."""

from collections.abc import Callable
from pathlib import Path

from substrate.adapter import Notice, Provider, Reason, SubstrateError
from substrate_adapters.functions.loading import SourceProvider
from substrate_adapters.functions.sources import survey


def from_file(path: Path, name: str, notify: Callable[[Notice], None]) -> Provider:
    if fault := survey(path).fault:
        raise SubstrateError(Reason.BAD_FILE, fault)
    return SourceProvider(name, path, notify, host=name)
