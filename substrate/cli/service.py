"""`substrate service`."""

import os

import typer

from substrate.base.home import Home
from substrate.cli.options import HomeOption, JsonOption
from substrate.cli.output import print_json, say
from substrate.client import autostart, service

app = typer.Typer(help="Keep the broker running whenever you are logged in, with systemd or launchd.")


@app.command()
def install(home: HomeOption = None, json: JsonOption = False) -> None:
    """Set up a user service for this home, and start it. Run it again after moving Python or changing PATH."""
    where = Home.find(home)
    ours, already = service.of(where), autostart.running(where)
    ours.install(autostart.serve_command(where, "service"), autostart.minimal_environment(os.environ))
    by_service = autostart.ensure_running(where.path).started_by == "service"
    if json:
        return print_json({"file": str(ours.file), "running": by_service})
    say(f"Installed {ours.file}. The broker will start when you log in.")
    if by_service:
        return say("The service is running.")
    if already:
        return say("The broker that is running was left alone. After `substrate stop`, the service takes its place.")
    return say(f"The service did not come up, so the broker was started without it. Read the log of {ours.name}.")


@app.command()
def uninstall(home: HomeOption = None, json: JsonOption = False) -> None:
    """Stop the service and remove it. Clients still start the broker when they need it."""
    ours = service.installed(Home.find(home))
    if ours:
        ours.uninstall()
    if json:
        return print_json({"removed": ours is not None})
    return say("Removed the service." if ours else "This home has no service.")
