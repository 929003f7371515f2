"""Works out exactly what to execute for a command, or why it cannot be run."""

import os
import pwd
import shutil
import sys
from pathlib import Path

from substrate_adapters.mcp.servers.server import Command
from substrate_adapters.mcp.upstream.failures import Unsent
from substrate_adapters.mcp.upstream.process import script


def prepare(command: Command) -> tuple[list[str], dict[str, str]]:
    """The arguments and the environment. This looks at the disk each time, so a retry finds a new installation."""
    if not command.cwd.is_dir():
        raise Unsent(f"Its working folder {command.cwd} does not exist. Create it, or correct `cwd`.")
    argv, env = _argv(command), dict(command.env)
    if command.user is None:
        return argv, env
    account = _account(command.user)
    env = {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name} | env
    if account.pw_uid == os.geteuid():
        return argv, env
    if os.geteuid() != 0:
        raise Unsent(f"Only root can run it as {command.user}. Run the broker as root, or use a `launcher` like sudo.")
    return [*script("become"), account.pw_name, *argv], env


def _argv(command: Command) -> list[str]:
    path = command.env.get("PATH", os.defpath)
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
