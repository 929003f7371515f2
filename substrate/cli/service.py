"""`substrate service`."""

import os

from substrate.base.home import Home
from substrate.cli.options import Commands, HomeOption, JsonOption
from substrate.cli.output import Answer
from substrate.client import autostart, service

app = Commands(help="Keep the broker running whenever you are logged in, with systemd or launchd.")


@app.command()
def install(home: HomeOption = None, json: JsonOption = False) -> Answer:
    """Set up a user service for this home, and start it. Run it again after moving Python or changing PATH."""
    where = Home.find(home)
    ours, already = service.of(where), autostart.running(where)
    ours.install(autostart.serve_command(where, "service"), autostart.minimal_environment(os.environ))
    by_service = autostart.ensure_running(where.path).started_by == "service"
    if by_service:
        state = "The service is running."
    elif already:
        state = "The broker that is running was left alone. After `substrate stop`, the service takes its place."
    else:
        state = f"The service did not come up, so the broker was started without it. Read the log of {ours.name}."
    installed = f"Installed {ours.file}. The broker will start when you log in."
    return Answer({"file": str(ours.file), "running": by_service}, installed, state)


@app.command()
def uninstall(home: HomeOption = None, json: JsonOption = False) -> Answer:
    """Stop the service and remove it. Clients still start the broker when they need it."""
    ours = service.installed(Home.find(home))
    if ours:
        ours.uninstall()
    return Answer({"removed": ours is not None}, "Removed the service." if ours else "This home has no service.")
