"""The user's service that keeps a broker running, under systemd or launchd."""

import hashlib
import os
import plistlib
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

from substrate.base.errors import Reason, SubstrateError
from substrate.base.home import Home

_TIMEOUT = 120


class Service(ABC):
    """It owns the service's file, and a link to that in the home.

    Clients launch the bridge with few variables, so only the link tells it reliably that there is a service.
    A broker that exits in order, as after `substrate stop`, is left stopped. One that crashes is started again.
    """

    def __init__(self, home: Home) -> None:
        self.home = home
        self.link = home.path / "service"
        digest = hashlib.sha256(os.fsencode(home.path.resolve())).hexdigest()[:8]
        self.name = f"substrate-{digest}"

    @property
    @abstractmethod
    def file(self) -> Path: ...

    @abstractmethod
    def definition(self, command: Sequence[str], environment: Mapping[str, str]) -> bytes: ...

    @abstractmethod
    def start(self) -> bool:
        """Whether the manager took the order."""

    @abstractmethod
    def _enable(self) -> None: ...

    @abstractmethod
    def _disable(self) -> None:
        """It also stops a broker that the service runs."""

    def install(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        """From the next login on it starts by itself. If the manager refuses, all is left as it was."""
        self.home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.file.parent.mkdir(parents=True, exist_ok=True)
        before = self.file.read_bytes() if self.file.exists() else None
        self.file.touch(0o600)
        self.file.chmod(0o600)  # a proxy's address may have a password
        self.file.write_bytes(self.definition(command, environment))
        try:
            self._enable()
        except SubstrateError:
            if before is None:
                self.file.unlink()
            else:
                self.file.write_bytes(before)
            raise
        self.link.unlink(missing_ok=True)
        self.link.symlink_to(self.file)

    def uninstall(self) -> None:
        self._disable()
        self.link.resolve().unlink()
        self.link.unlink()


class Systemd(Service):
    @property
    def file(self) -> Path:
        folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        return folder / "systemd" / "user" / f"{self.name}.service"

    def definition(self, command: Sequence[str], environment: Mapping[str, str]) -> bytes:
        program, *arguments = map(_quoted, command)  # in the program's path alone, a $ is not a variable
        lines = [
            "[Unit]",
            "Description=Substrate broker",
            "",
            "[Service]",
            " ".join([f"ExecStart={program}", *(argument.replace("$", "$$") for argument in arguments)]),
            *(f"Environment={_quoted(f'{name}={value}')}" for name, value in environment.items()),
            "Restart=on-failure",
            "RestartSec=2",
            "# Only the broker gets SIGTERM, so that its servers can finish their calls.",
            "KillMode=mixed",
            "",
            "[Install]",
            "WantedBy=default.target",
        ]
        return os.fsencode("\n".join(lines) + "\n")

    def start(self) -> bool:
        return _refusal("systemctl", "--user", "start", self.file.name) is None

    def _enable(self) -> None:
        _require("systemctl", "--user", "daemon-reload")
        _require("systemctl", "--user", "enable", self.file.name)

    def _disable(self) -> None:
        _require("systemctl", "--user", "disable", "--now", self.file.name)


class Launchd(Service):
    @property
    def file(self) -> Path:
        return Path.home() / "Library" / "LaunchAgents" / f"{self.name}.plist"

    @property
    def _target(self) -> str:
        return f"gui/{os.getuid()}/{self.name}"

    def definition(self, command: Sequence[str], environment: Mapping[str, str]) -> bytes:
        return plistlib.dumps(
            {
                "Label": self.name,
                "ProgramArguments": list(command),
                "EnvironmentVariables": dict(environment),
                "RunAtLoad": True,
                "KeepAlive": {"SuccessfulExit": False},
                "ExitTimeOut": 90,
                "ProcessType": "Interactive",  # or launchd throttles it, and every server that it starts
                "StandardOutPath": str(self.home.log),
                "StandardErrorPath": str(self.home.log),
            }
        )

    def start(self) -> bool:
        """Loading it afresh starts it, and by the file as that is now."""
        _refusal("launchctl", "bootout", self._target)
        return _refusal("launchctl", "bootstrap", f"gui/{os.getuid()}", str(self.file)) is None

    def _enable(self) -> None:
        _require("launchctl", "enable", self._target)

    def _disable(self) -> None:
        _refusal("launchctl", "bootout", self._target)  # which fails if it is not loaded


def of(home: Home) -> Service:
    return Launchd(home) if sys.platform == "darwin" else Systemd(home)


def installed(home: Home) -> Service | None:
    """A copy of a home has the link too, but the service that it leads to is the original's."""
    service = of(home)
    return service if service.link.exists() and service.link.resolve().name == service.file.name else None


def _quoted(word: str) -> str:
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n").replace("%", "%%")
    return f'"{escaped}"'


def _refusal(*command: str) -> str | None:
    # `systemctl --user` finds its manager by this variable, which some clients do not pass on.
    environment = {"XDG_RUNTIME_DIR": f"/run/user/{os.getuid()}", **os.environ}
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, env=environment, timeout=_TIMEOUT, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return done.stderr.decode(errors="replace").strip() if done.returncode else None


def _require(*command: str) -> None:
    if (refusal := _refusal(*command)) is not None:
        raise SubstrateError(
            Reason.CANNOT_START,
            f"`{' '.join(command)}` failed ({refusal}). Run this from a login of your own, on a machine with systemd "
            "or launchd. Without a service, clients still start the broker when they need it.",
        )
