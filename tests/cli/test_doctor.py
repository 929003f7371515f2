"""`substrate doctor`: each check, passing and failing."""

import json
import shutil
import socket
import sys
from collections import namedtuple

import pytest

from substrate.base.home import Home
from substrate.cli.doctor.store import store_findings
from tests.cli.world import NASTY, is_inert
from tests.harness import ROOT

PORTS = {"grpc": "127.0.0.1:0", "http": "127.0.0.1:0"}
LAB = PORTS | {"functions": {"lab": ROOT / "tests" / "lab.py"}}


def found(broker, *args, level="broken", status=1, **options):
    """The messages of one level, joined for each check."""
    report = broker.json("doctor", *args, status=status, **options)
    assert report["healthy"] == (status == 0)
    wanted = [one for one in report["findings"] if one["level"] == level]
    return {one["check"]: " ".join(o["message"] for o in wanted if o["check"] == one["check"]) for one in wanted}


def files_of(broker):
    return {path: (path.read_bytes(), path.stat().st_mode) for path in broker.home.rglob("*") if path.is_file()}


def at_start(folder, code):
    """An environment in which Python first runs this code."""
    (folder / "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": str(folder), "PYTHONDONTWRITEBYTECODE": "1"}


def skewed(folder, seconds):
    code = f"import time\nns = time.time_ns\ntime.time_ns = lambda: ns() + {seconds} * 10**9\n"
    return at_start(folder, code + "time.time = lambda: time.time_ns() / 1e9\n")


@pytest.fixture
def unstarted(serve):
    return lambda config: serve(PORTS | config, start=False)


@pytest.fixture
def stopped(serve):
    broker = serve(LAB, store=None)
    broker.stop()
    return broker


def test_a_healthy_home_passes_running_and_stopped_and_is_left_as_it_was(serve, new_store):
    broker = serve(LAB, store=new_store())
    fine = found(broker, level="ok", status=0)
    assert {"config", "commands", "variables", "extras", "keys", "ports", "store", "clock", "providers", "names"} < {
        *fine
    }
    assert broker.address in fine["ports"] and "broker's" in fine["clock"]
    broker.stop()
    before = files_of(broker)
    done = broker.run("doctor")
    assert "None is running" in done.stdout and "Nothing is broken" in done.stderr
    assert files_of(broker) == before


def test_a_home_that_does_not_exist_is_not_made(unstarted):
    broker = unstarted({})
    assert "first start" in found(broker, broker.config, level="ok", status=0)["store"]
    assert not broker.home.exists()


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({"mcpServer": {}}, "mcpServers"),
        ({"protocols": "bad.yaml"}, "bad.yaml"),
        ({"workflows": "bad.yaml"}, "bad.yaml"),
        ({"skills": {"team": "absent"}}, "skills.team"),
        ({"tls": {"cert": "absent", "key": "absent"}}, "there is no file"),
    ],
)
def test_a_fault_in_the_config_or_what_it_names_is_found(unstarted, config, said):
    broker = unstarted(config)
    (broker.folder / "bad.yaml").write_text("nonsense: 1\n")
    assert said in found(broker, broker.config)["config"]


def test_missing_commands_and_variables_are_all_named_and_no_secret_is(unstarted):
    servers = {
        "gone": {"command": "no-such-command"},
        "hidden": {"command": "${SECRET}"},
        "rude": {"command": NASTY},
        "unset": {"command": sys.executable, "env": {"KEY": "${UNSET_A}"}},
        "off": {"command": "not-wanted", "disabled": True},
    }
    models = {"llm": {"url": "http://127.0.0.1:1/v1", "model": "m", "api_key": "${UNSET_B}"}}
    broker = unstarted({"mcpServers": servers, "models": models, "a2aAgents": {"far": {"url": "${UNSET_C}"}}})
    broken = found(broker, broker.config, env={"SECRET": "hunter2"})
    assert broken.keys() == {"commands", "variables"}, broken
    assert "`no-such-command` was not found. Install it" in broken["commands"]
    assert all(f"UNSET_{letter}" in broken["variables"] for letter in "ABC")
    shown = broker.run("doctor", broker.config, status=1, env={"SECRET": "hunter2"}).stdout
    assert is_inert(shown) and "[bold red]" in shown and "hunter2" not in shown and "not-wanted" not in shown


def test_a_variable_that_only_the_shell_has_is_named_since_a_client_may_start_the_broker(unstarted):
    broker = unstarted({"mcpServers": {"keyed": {"command": sys.executable, "env": {"KEY": "${IN_THE_SHELL}"}}}})
    warned = found(broker, broker.config, level="warning", status=0, env={"IN_THE_SHELL": "hunter2"})["variables"]
    assert "IN_THE_SHELL" in warned and "a broker that a client starts will not" in warned


def test_a_missing_extra_comes_with_its_pip_command(unstarted, tmp_path):
    broker = unstarted({"didcomm": {}, "store": "postgresql://127.0.0.1:1/none"})
    env = at_start(tmp_path, "import sys\nsys.modules.update(asyncpg=None, did_peer_4=None)\n")
    extras = found(broker, broker.config, env=env)["extras"]
    assert "substrate-broker[didcomm]" in extras and "substrate-broker[postgres]" in extras


def test_a_port_that_another_program_holds_is_named(unstarted):
    with socket.create_server(("127.0.0.1", 0)) as other:
        address = f"127.0.0.1:{other.getsockname()[1]}"
        broker = unstarted({"http": address})
        assert found(broker, broker.config)["ports"].startswith(f"{address} is in use")


def test_exposed_and_lost_keys_are_found(stopped):
    operator = stopped.home / "keys" / "operator.pem"
    operator.chmod(0o644)
    (stopped.home / "keys" / "broker.pem").unlink()
    stopped.home.chmod(0o777)
    keys = found(stopped)["keys"]
    assert f"chmod 600 {operator}" in keys and "does not hold that key" in keys
    assert f"chmod 700 {stopped.home}" in found(stopped, level="warning")["keys"]


def test_a_store_that_is_newer_damaged_or_gone_is_found(stopped):
    stopped.sql("INSERT INTO migrations VALUES ('substrate.calls', 999, '99.0', 0)")
    assert "Substrate 99.0" in found(stopped)["store"]
    (stopped.home / "substrate.db").write_text("no database" * 100)
    assert "not a database" in found(stopped)["store"]
    (stopped.home / "substrate.db").unlink()
    assert "is gone" in found(stopped)["store"]


def test_a_database_that_refuses_is_named_without_the_password(unstarted, postgres):
    url = postgres.new_guarded_store("right-hunter2")
    broker = unstarted({"store": url.replace("@", ":${PASSWORD}@")})
    refused = broker.run("doctor", broker.config, status=1, env={"PASSWORD": "wrong-hunter2"})
    assert "password" in refused.stdout and "hunter2" not in refused.stdout + refused.stderr
    fine = found(broker, broker.config, level="ok", status=0, env={"PASSWORD": "right-hunter2"})
    assert "is empty" in fine["store"] and "hunter2" not in json.dumps(fine)
    assert "PASSWORD is not set" in found(broker, broker.config)["store"]


@pytest.mark.parametrize(("mib", "level"), [(50, "broken"), (500, "warning"), (5000, "ok")])
def test_a_disk_that_is_filling_is_found(tmp_path, monkeypatch, mib, level):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(mib * 2**20))
    *_, disk = store_findings(Home(tmp_path), None, None, running=False)
    assert (disk.check, disk.level) == ("disk", level)


def test_the_clock_is_held_against_the_broker_and_the_database(serve, postgres, tmp_path):
    broker = serve(LAB, store=postgres.new_store())
    slight = found(broker, level="warning", status=0, env=skewed(tmp_path, 20))["clock"]
    assert "ahead of the broker's" in slight and "ahead of the database's" in slight
    gross = found(broker, env=skewed(tmp_path, -900))["clock"]
    assert "behind the database's" in gross and "behind the ledger's last entry" in gross
    refused = found(broker, "--url", broker.address, env=skewed(tmp_path, 900))
    assert refused.keys() == {"clock"}


def test_a_running_broker_is_asked_about_its_providers_and_its_config(serve):
    broker = serve(PORTS | {"mcpServers": {"dies": {"command": sys.executable, "args": ["-c", "exit(3)"]}}})
    assert "substrate provider restart dies" in found(broker)["providers"]
    assert found(broker, "--url", broker.address).keys() == {"providers"}
    broker.configure(LAB)
    assert "substrate reload" in found(broker, level="warning")["broker"]
    broker.kill()
    assert "without stopping" in found(broker, level="warning", status=0)["broker"]
