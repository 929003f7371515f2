"""A broker that nobody ran `substrate serve` for: `start`, `stop` and `service`."""

import json
import os
import plistlib
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from substrate.base import lockfile
from substrate.base.errors import SubstrateError
from substrate.base.home import Home
from substrate.client import autostart, service
from tests.adapters.mcp.oauth.proxies import Proxy
from tests.adapters.mcp.upstream.servers.unruly_http import UnrulyHttp
from tests.adapters.mcp.upstream.support import unruly
from tests.harness import PATIENCE, Broker, eventually, unavailable

FREE_PORTS = "grpc: 127.0.0.1:0\nhttp: 127.0.0.1:0\n"


@pytest.fixture
def site(tmp_path):
    """A home with no broker running, of a user with a folder of their own."""
    site = Broker(tmp_path, FREE_PORTS, env={"HOME": str(tmp_path), "XDG_CONFIG_HOME": ""})
    site.home.mkdir(mode=0o700)
    (site.home / "substrate.yaml").write_text(FREE_PORTS)
    yield site
    site.close()
    autostart.stop(Home(site.home))


def test_ten_that_race_get_one_broker_which_has_none_of_their_variables_and_outlives_them(site):
    script = (
        "import pathlib, sys, substrate.client.autostart as a; print(a.ensure_running(pathlib.Path(sys.argv[1])).pid)"
    )
    env = site.env | {"GITHUB_TOKEN": "secret", "LD_LIBRARY_PATH": "/project/lib", "PATH": f".:{site.env['PATH']}"}
    env |= {"HTTPS_PROXY": "http://127.0.0.1:9", "NO_PROXY": "a.test", "NODE_EXTRA_CA_CERTS": "ours.pem"}
    command = [sys.executable, "-c", script, site.home]
    racers = [subprocess.Popen(command, env=env, stdout=subprocess.PIPE, process_group=0) for _ in range(10)]
    (pid,) = {int(racer.communicate(timeout=2 * PATIENCE)[0]) for racer in racers}

    log = (site.home / "broker.log").read_text()
    assert (log.count("is ready"), log.count("Another broker")) == (1, 0)
    broker = psutil.Process(pid)
    assert os.getpgid(pid) not in {racer.pid for racer in racers}
    assert not {"GITHUB_TOKEN", "LD_LIBRARY_PATH"} & broker.environ().keys()
    assert (broker.environ()["HTTPS_PROXY"], broker.environ()["NO_PROXY"]) == ("http://127.0.0.1:9", "a.test")
    assert broker.environ()["NODE_EXTRA_CA_CERTS"] == str(Path.cwd() / "ours.pem")
    assert "." not in broker.environ()["PATH"].split(":")
    assert site.json("start") == {"pid": pid, "started": False}
    assert "`substrate stop`" in site.run("serve", status=1).stderr

    assert site.json("stop") == {"pid": pid, "stopped": True}
    assert autostart.running(Home(site.home)) is None
    assert "No broker is running" in site.run("stop").stdout


@pytest.mark.slow
def test_it_listens_on_loopback_whatever_the_config_says_and_does_without_a_port_that_is_taken(site):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        (site.home / "substrate.yaml").write_text(f"grpc: 0.0.0.0:0\nhttp: 127.0.0.1:{port}\n")
        listening = [one.laddr for one in psutil.Process(site.json("start")["pid"]).net_connections() if not one.raddr]
    assert {address.ip.removeprefix("::ffff:") for address in listening} == {"127.0.0.1"}
    assert len(listening) == 2
    assert port not in {address.port for address in listening}


@pytest.mark.slow
def test_it_reaches_a_remote_server_through_the_proxy_of_whoever_started_it(site):
    with UnrulyHttp() as web, Proxy(urlsplit(web.url).port, login="ada:made-up") as proxy:
        site.run("start", env={"http_proxy": f"ada:made-up@{proxy.address}"})
        assert "It is ready" in site.run("wrap", "far", web.url.replace("127.0.0.1", "tools.test")).stdout
        assert {asked.host for asked in proxy.take()} == {"tools.test"}


@pytest.mark.slow
def test_its_servers_do_not_inherit_the_signals_that_a_shell_ignores_in_the_background(site):
    site.run("start")
    near = unruly()
    script = 'grep SigIgn /proc/self/status > "$0"; exec "$@"'
    site.run("wrap", "near", "--", "sh", "-c", script, site.folder / "ignored", near["command"], *near["args"])
    ignored = int((site.folder / "ignored").read_text().split()[1], 16)
    assert [number for number in (signal.SIGINT, signal.SIGQUIT) if ignored >> (number - 1) & 1] == []


@pytest.mark.slow
def test_after_a_crash_it_comes_back_with_the_config_and_the_store_that_it_last_had(site):
    site.args = ["--store", str(site.folder / "elsewhere.db")]
    site.start().enrol("ada")
    site.kill()
    site.run("start")
    status = site.admin("status")
    assert (status["config"], status["store"]) == (str(site.config), f"sqlite:{site.folder / 'elsewhere.db'}")
    assert "ada" in site.run("agent", "list").stdout

    site.run("stop")
    site.config.unlink()
    assert f"last served with {site.config}, which is gone" in site.run("start", status=1).stderr


@pytest.mark.slow
def test_a_home_that_was_moved_uses_its_own_config_and_store(site):
    site.run("start")
    site.run("stop")
    site.home = site.home.rename(site.folder / "moved")
    site.run("start", "--home", site.home)
    status = site.admin("status")
    assert (Path(status["config"]).parent, status["store"]) == (site.home, f"sqlite:{site.home / 'substrate.db'}")


@pytest.mark.slow
def test_a_start_that_fails_says_why(site):
    (site.home / "substrate.yaml").write_text("mcpServer: {}\n")
    error = site.run("start", status=1).stderr
    assert "substrate.yaml:1" in error
    assert "Did you mean mcpServers?" in error


def test_the_id_of_a_broker_from_before_a_reboot_is_not_taken_for_a_broker(site):
    bystander = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
    said = {"did": "did:key:z", "store": "", "config": "", "pid": bystander.pid, "grpc_url": "grpc://127.0.0.1:1"}
    (site.home / "broker.json").write_text(json.dumps(said))
    (site.home / "broker.lock").write_text(f"{bystander.pid}\n")
    home = Home(site.home)
    assert (autostart.running(home), autostart.stop(home)) == (None, None)

    with lockfile.exclusive(home.lock, "it"):  # as a broker in a container would, where ids are others
        home.lock.write_text(f"{bystander.pid}\n")
        with pytest.raises(SubstrateError, match="in a container or on another machine"):
            autostart.stop(home)
    bystander.communicate()
    assert bystander.returncode == 0


SYSTEMCTL = """\
#!{python}
import pathlib, shlex, subprocess, sys
folder = pathlib.Path({folder!r})
with open(folder / "orders", "a") as orders:
    print(*sys.argv[2:], file=orders)
if (folder / "refuses").exists():
    sys.exit("Failed to connect to bus")
if sys.argv[2] == "start":
    lines = [line.partition("=") for line in (folder / ".config/systemd/user" / sys.argv[3]).read_text().splitlines()]
    (command,) = [shlex.split(value) for key, _, value in lines if key == "ExecStart"]
    env = dict(shlex.split(value)[0].split("=", 1) for key, _, value in lines if key == "Environment")
    subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
"""


@pytest.fixture
def systemd(site):
    """Stands in for the user's service manager, which a test must leave alone. Gives the orders that it got."""
    program = site.folder / "bin" / "systemctl"
    program.parent.mkdir()
    program.write_text(SYSTEMCTL.format(python=sys.executable, folder=str(site.folder)))
    program.chmod(0o755)
    site.env["PATH"] = f"{program.parent}:{site.env['PATH']}"
    return lambda: [line.split()[0] for line in (site.folder / "orders").read_text().splitlines()]


@pytest.mark.slow
def test_once_a_service_is_installed_the_broker_is_started_through_it(site, systemd):
    installed = site.json("service", "install")
    assert installed["running"]
    assert Path(installed["file"]).stat().st_mode & 0o777 == 0o600
    assert systemd() == ["daemon-reload", "enable", "start"]

    site.run("stop")
    site.run("start")
    assert (systemd()[3:], site.announced["started_by"]) == (["start"], "service")

    os.kill(site.announced["pid"], signal.SIGKILL)
    eventually(lambda: not autostart.running(Home(site.home)))
    (site.folder / "refuses").touch()
    site.run("start")
    assert site.announced["started_by"] == "client"

    (site.folder / "refuses").unlink()
    assert site.json("service", "uninstall") == {"removed": True}
    assert (systemd()[-1], Path(installed["file"]).exists()) == ("disable", False)


def test_where_the_manager_refuses_no_service_is_left_half_installed(site, systemd):
    (site.folder / "refuses").touch()
    assert "Failed to connect to bus" in site.run("service", "install", status=1).stderr
    assert not list((site.folder / ".config").rglob("*.service"))
    assert site.json("service", "uninstall") == {"removed": False}


AWKWARD = '/home/Zoë B/50% "off" $HOME\\x'


@pytest.mark.slow
def test_systemd_reads_the_unit_as_it_was_meant(tmp_path):
    analyze = shutil.which("systemd-analyze") or unavailable("systemd-analyze is not installed")
    home = Home(Path(AWKWARD))
    unit = tmp_path / "substrate.service"
    unit.write_bytes(service.Systemd(home).definition(autostart.serve_command(home, "service"), {"HOME": AWKWARD}))
    env = {"SYSTEMD_LOG_LEVEL": "debug", "LANG": "C.UTF-8"}
    read = subprocess.run([analyze, "verify", unit], env=env, capture_output=True, text=True, check=True).stdout
    assert f"Environment: HOME={AWKWARD}\n" in read
    command = next(line for line in read.splitlines() if "-m substrate serve" in line)
    assert shlex.split(command.replace("\\$\\$", "$"))[-3:] == [AWKWARD, "--started-by", "service"]


def test_launchd_is_told_to_start_it_at_login_and_after_a_crash_alone():
    home = Home(Path(AWKWARD))
    job = plistlib.loads(service.Launchd(home).definition(autostart.serve_command(home, "service"), {"HOME": AWKWARD}))
    assert job["ProgramArguments"][-3:] == [AWKWARD, "--started-by", "service"]
    assert (job["RunAtLoad"], job["KeepAlive"]) == (True, {"SuccessfulExit": False})
