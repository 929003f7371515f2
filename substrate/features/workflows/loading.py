"""Workflows from files and from agents. None that has a fault of its own gets past here."""

from functools import lru_cache
from pathlib import Path
from typing import Any

from substrate.base import strictjson
from substrate.config.documents import Document, document_of, plain_data, refuse_faults
from substrate.config.source import Source
from substrate.config.validation import validate
from substrate.features.workflows.checker import Limits, faults_in
from substrate.features.workflows.definition import Workflow

NO_FILE = Source(Path())
"""For a workflow that came as data. Its faults name keys, and no lines."""


def read_workflow(source: Source) -> Document:
    """Raises BAD_CONFIG, with a line for each fault."""
    data = plain_data(source)
    return document_of(checked(data, source).name, data)


def checked(data: Any, source: Source = NO_FILE, limits: Limits | None = None, *, planned: bool = False) -> Workflow:
    workflow = validate(Workflow, data, source)
    refuse_faults(source, faults_in(workflow, limits, planned=planned))
    return workflow


@lru_cache(maxsize=64)
def parse_workflow(content: bytes) -> Workflow:
    """Of a document that has been checked."""
    return Workflow.model_validate(strictjson.load(content))
