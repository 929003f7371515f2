"""Frozen dataclasses for the path of every call."""

from dataclasses import dataclass
from typing import TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True)
def plain_value(cls: type[T]) -> type[T]:
    """mypy holds it frozen and Python does not, because that would make one four times as slow to create."""
    return dataclass(slots=True, unsafe_hash=True)(cls)
