"""Which HTTP paths are served where."""

from collections.abc import Mapping

from substrate.config.model import Config
from substrate.names import suggestion
from substrate.providers.adapters import AsgiApp

_EVERYWHERE = "/.well-known/"


def place(routes: Mapping[str, AsgiApp], config: Config) -> dict[str | None, dict[str, AsgiApp]]:
    """The routes of each listener, by its address as `doors` gives it. None is the main one."""
    doors = config.settings.doors
    names = {path.lstrip("/"): path for path in routes if not path.startswith(_EVERYWHERE)}
    for name in doors.keys() - names.keys():
        hint = suggestion(name, names) or f" There are: {', '.join(sorted(names))}."
        raise config.source.error(("doors", name), f"there is no such door.{hint}")
    shared = {path: app for path, app in routes.items() if path.startswith(_EVERYWHERE)}
    listeners: dict[str | None, dict[str, AsgiApp]] = {None: dict(shared)}
    for name, path in names.items():
        if (address := doors.get(name)) != "off":
            listeners.setdefault(address, dict(shared))[path] = routes[path]
    return listeners
