"""`start` and `stop`."""

import typer

from substrate.base.home import Home
from substrate.cli.options import HomeOption, JsonOption
from substrate.cli.output import print_json, say
from substrate.client import autostart

app = typer.Typer()


@app.command()
def start(home: HomeOption = None, json: JsonOption = False) -> None:
    """Start the broker in the background, as a client would, unless it is running."""
    place = Home.find(home)
    was_running = autostart.running(place) is not None
    pid = autostart.ensure_running(place.path).pid
    if json:
        return print_json({"pid": pid, "started": not was_running})
    if was_running:
        return say(f"The broker is already running, as process {pid}.")
    return say(f"Started the broker, as process {pid}. `substrate stop` ends it.")


@app.command()
def stop(home: HomeOption = None, json: JsonOption = False) -> None:
    """End the broker, however it was started, once its calls have finished."""
    place = Home.find(home)
    pid = autostart.stop(place)
    if json:
        return print_json({"pid": pid, "stopped": pid is not None})
    return say(f"Stopped the broker, process {pid}." if pid else f"No broker is running in {place.path}.")
