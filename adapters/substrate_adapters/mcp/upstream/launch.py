"""Works out exactly what to execute for a command, or why it cannot be run."""

import json
import os
import pwd
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from substrate.config.source import KeyPath
from substrate.kernel.adapter import Exposure
from substrate_adapters.mcp.servers.exposure import (
    Given,
    config_warnings,
    describe,
    exposures,
    needed_paths,
    runs_elsewhere,
)
from substrate_adapters.mcp.servers.paths import route
from substrate_adapters.mcp.servers.private import Survey
from substrate_adapters.mcp.servers.server import Command, Server
from substrate_adapters.mcp.upstream.failures import Unsent
from substrate_adapters.mcp.upstream.process import script
from substrate_adapters.mcp.upstream.roots import UNDER_ROOTS

_TRIAL = ("/bin/sh", "-c", 'for file; do (: <"$file") 2>/dev/null && exit; done; echo hidden', "sh")
_TRIAL_SECONDS = 20


class Exposed(Unsent):
    """A server is given the broker's files, and they cannot be hidden from it."""

    def __init__(self, exposure: Given, survey: Survey, obstacle: str) -> None:
        super().__init__(
            f"{describe(exposure, survey)}, and that cannot be hidden from the server ({obstacle}). So it is not "
            f"started. Give it narrower folders, such as {survey.home.parent / 'projects'}, or move the home out of "
            "its reach and name the new place in SUBSTRATE_HOME, or confine it with `user` or `launcher`."
        )


def hiding(
    command: Command, survey: Survey, confinement: Sequence[str], env: Mapping[str, str], *, wanted: bool
) -> list[str] | None:
    """The words to put in front of the command, or None if the files stay within its reach.

    `confinement` is what its `user` and `launcher` put there. Hiding is `wanted` where it may be given folders later.
    """
    found = exposures(command, survey)
    if mount := next((one for one in found if one.mounted), None):
        raise Exposed(mount, survey, "a container's mounts are not the broker's to change")
    if runs_elsewhere(command):
        return []
    if not (found or wanted):
        return None
    samples = list(map(str, survey.samples()))
    if confinement and samples and not _obstacle([*confinement, *_TRIAL, *samples], env, command.cwd):
        return []
    cover = [*script("hide"), _plan(command, survey, found)]
    obstacle = (
        _obstacle([*cover, *_TRIAL, *samples], env, command.cwd) if sys.platform == "linux" else "that takes Linux"
    )
    if obstacle and found:
        raise Exposed(found[0], survey, obstacle)
    return None if obstacle else cover


def _plan(command: Command, survey: Survey, found: list[Given]) -> str:
    hidden = {*survey.places, *(name for one in found for name in survey.other_names(one.way))}
    movable = (entry for entry in survey.on_the_way if os.access(entry.parent, os.W_OK))
    plan = {
        "hidden": sorted(hidden),
        "kept": survey.users_entries(needed_paths(command)),
        "fixed": [entry for entry in movable if hidden.isdisjoint((entry, *entry.parents))],
    }
    return json.dumps(plan, default=str)


def _obstacle(argv: list[str], env: Mapping[str, str], cwd: Path) -> str | None:
    """Run the trial. None means that it ran, and could open none of the files."""
    try:
        done = subprocess.run(
            argv,
            env=env,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            start_new_session=True,
            timeout=_TRIAL_SECONDS,
            check=False,
        )
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        return f"the trial ended in {type(error).__name__}"
    if done.stdout.endswith(b"hidden\n"):
        return None
    complaint = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return f"this system refused: {complaint}" if complaint else "a trial could still open the files"


@dataclass(frozen=True, slots=True, repr=False)
class Launch:
    argv: list[str]
    env: dict[str, str]
    home_hidden: bool
    """The broker's own files are known to be out of its reach."""


def prepare(command: Command, server: Server) -> Launch:
    """This looks at the disk each time, so a retry finds a new installation. It may wait for a short trial process."""
    if not command.cwd.is_dir():
        raise Unsent(f"Its working folder {command.cwd} does not exist. Create it, or correct `cwd`.")
    argv = _argv(command)
    become, env = _as_user(command)
    confinement = [*become, *argv[: len(command.launcher)]]
    survey = server.private and server.private.survey()
    cover = hiding(command, survey, confinement, env, wanted=_expects_wide_roots(server, survey)) if survey else None
    return Launch([*(cover or ()), *become, *argv], env, home_hidden=cover is not None)


def tried_out(where: KeyPath, command: Command, server: Server, survey: Survey, config: Path) -> Iterator[Exposure]:
    """What would become of the broker's own files if the command were started here and now."""
    try:
        hidden = prepare(command, server).home_hidden
    except Exposed as refusal:
        yield Exposure(where, "not started", str(refusal))
        return
    except Unsent:
        return  # it does not start for another cause, which the check of commands gives
    for exposure in exposures(command, survey)[:1]:
        yield Exposure(where, "hidden", f"{describe(exposure, survey)}. That is hidden from the server.")
    if "roots" in server.forwards and not hidden:
        yield Exposure(where, "in reach", UNDER_ROOTS)
    yield from (Exposure(where, "in reach", warning) for warning in config_warnings(command, survey, config))


def _expects_wide_roots(server: Server, survey: Survey) -> bool:
    """A local client's roots are nearly always its folder. Should it name a wider one, its calls are guarded."""
    return "roots" in server.forwards and (server.project is None or survey.opened_by(route(server.project)))


def _as_user(command: Command) -> tuple[list[str], dict[str, str]]:
    """The words that change to its account, if any, and its environment."""
    env = dict(command.env)
    if command.user is None:
        return [], env
    account = _account(command.user)
    env = {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name} | env
    if account.pw_uid == os.geteuid():
        return [], env
    if os.geteuid() != 0:
        raise Unsent(f"Only root can run it as {command.user}. Run the broker as root, or use a `launcher` like sudo.")
    return [*script("become"), account.pw_name], env


def _argv(command: Command) -> list[str]:
    path = os.pathsep.join(str(command.cwd / one) for one in command.env.get("PATH", os.defpath).split(os.pathsep))
    if not command.launcher:
        return [_require(command.program, path), *command.args]
    # A launcher may show the command another file system, so it is left to search PATH itself.
    program = command.program
    if not shutil.which(program, path=path):
        program = _beside_python(program) or program
    return [_require(command.launcher[0], path), *command.launcher[1:], program, *command.args]


def _require(program: str, path: str) -> str:
    if found := shutil.which(program, path=path) or _beside_python(program):
        return str(Path(found).absolute())
    if "/" in program and Path(program).is_file():
        raise Unsent(f"{program} is not executable. Run `chmod +x` on it, or name its interpreter as the command.")
    remedy = "Put its arguments in `args`." if " " in program else "Install it, or give its full path."
    raise Unsent(f"The command `{program}` was not found. {remedy}")


def _beside_python(program: str) -> str | None:
    """Servers installed with the broker are found even if its virtual environment is not activated."""
    return shutil.which(program, path=Path(sys.executable).parent)


def _account(user: str) -> pwd.struct_passwd:
    try:
        return pwd.getpwuid(int(user)) if user.isdecimal() else pwd.getpwnam(user)
    except (KeyError, ValueError, OverflowError):
        raise Unsent(f"There is no user {user} on this machine. Create the account, or correct `user`.") from None
