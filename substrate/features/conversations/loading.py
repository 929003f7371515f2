"""Protocols from files. None that the checker faults gets past here."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from substrate.base import strictjson
from substrate.config.documents import Document, document_of, plain_data, read_source, refuse_faults
from substrate.config.source import Source
from substrate.config.validation import validate
from substrate.features.conversations.checker import faults_in
from substrate.features.conversations.leaks import leaks_in
from substrate.features.conversations.protocol import Protocol

LIBRARY = Path(__file__).with_name("library")


def read_protocol(source: Source) -> Document:
    """Raises BAD_CONFIG, with a line for each fault."""
    document, protocol = _checked(source)
    refuse_faults(source, leaks_in(protocol))
    return document


def read_configured_protocol(source: Source) -> Document:
    """One that would give away a secret is only withheld: release 0.1.0 took it, and its homes must still open."""
    document, protocol = _checked(source)
    until = f"Until then, no conversation can be opened under {protocol.name}."
    warnings = (source.describe(leak.where, f"{leak.problem} {until}") for leak in leaks_in(protocol))
    return replace(document, warnings=tuple(dict.fromkeys(warnings)))


def _checked(source: Source) -> tuple[Document, Protocol]:
    data = plain_data(source)
    protocol = validate(Protocol, data, source)
    refuse_faults(source, faults_in(protocol))
    return document_of(protocol.name, data), protocol


def parse_protocol(content: bytes) -> Protocol:
    """Of a document that has been checked."""
    return Protocol.model_validate(strictjson.load(content))


def library_names() -> list[str]:
    return sorted(path.stem for path in LIBRARY.glob("*.yaml"))


def library_file(name: str) -> Path:
    return LIBRARY / f"{name}.yaml"


@cache
def from_library(name: str) -> Document:
    return read_protocol(read_source(library_file(name)))
