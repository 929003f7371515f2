"""Which HTTP paths are served where."""

from collections.abc import Iterable, Mapping

from substrate.config.model import Config
from substrate.kernel.feature import AsgiApp

_EVERYWHERE = "/.well-known/"


def names_of(paths: Iterable[str]) -> dict[str, str]:
    """The paths that `doors` can place, by the names that it has for them."""
    return {path.lstrip("/"): path for path in paths if not path.startswith(_EVERYWHERE)}


def place(routes: Mapping[str, AsgiApp], config: Config) -> dict[str | None, dict[str, AsgiApp]]:
    """The routes of each listener, by its address as `doors` gives it. None is the main one."""
    doors = config.settings.doors
    names = names_of(routes)
    shared = {path: app for path, app in routes.items() if path.startswith(_EVERYWHERE)}
    listeners: dict[str | None, dict[str, AsgiApp]] = {None: dict(shared)}
    for name, path in names.items():
        if (address := doors.get(name)) != "off":
            listeners.setdefault(address, dict(shared))[path] = routes[path]
    return listeners
