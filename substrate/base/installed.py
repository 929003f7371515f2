"""What the installed packages add to Substrate."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points

# Each search reads the metadata of every installed package.
_all = cache(entry_points)


def installed(group: str) -> list[EntryPoint]:
    """The entry points of the group `substrate.GROUP`, by name."""
    return sorted(_all().select(group=f"substrate.{group}"), key=lambda entry: entry.name)
