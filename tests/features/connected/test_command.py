"""`substrate provide` and `substrate directory`, as a user runs them."""

import signal
import subprocess
import sys

import pytest

from tests.adapters.mcp.upstream.support import is_gone, unruly
from tests.features.connected.support import PROVIDE, agent, from_the_cli, offered_by
from tests.harness import PATIENCE, ROOT, eventually

SERVER = ["--", unruly()["command"], *unruly()["args"]]


@pytest.fixture(scope="module")
def broker(serve_for_module):
    return serve_for_module()


@pytest.fixture
def name(broker):
    return agent(broker, PROVIDE)


def test_a_file_is_served_until_ctrl_c_and_shown_in_the_directory(broker, caller, name):
    with from_the_cli(broker, name, ROOT / "examples" / "billing.py") as process:
        call = caller.call(f"{name}.refund", {"order": "A-1001", "amount": 5})
        shown = broker.run("directory", "--online").stdout
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 0

    assert (call.value["by"], call.verify(broker.did)["result_assurance"]) == ("caller", "signed")
    assert [name, "online", "1", f"{name}.balances"] in [line.split()[:4] for line in shown.splitlines()]
    assert [entry["tools"] for entry in broker.json("directory", name)] == [[]]


def test_with_shared_all_callers_use_one_child(broker, caller, name):
    with from_the_cli(broker, name, "--shared", *SERVER):
        assert len({client.call(f"{name}.whoami").value["pid"] for client in (caller, broker.client())}) == 1


def test_an_mcp_server_has_a_child_for_each_caller_that_is_restarted_and_followed(broker, caller, name):
    with from_the_cli(broker, name, "--env", "GREETING=hello", *SERVER):
        first = caller.call(f"{name}.whoami").value
        assert broker.client().call(f"{name}.whoami").value["pid"] != first["pid"]
        assert first["env"]["GREETING"] == "hello"

        crashed = caller.call(f"{name}.crash", check=False)
        assert (crashed.state, f"The log of {name} says why" in crashed.error.message) == ("unknown", True)
        second = caller.call(f"{name}.whoami").value
        assert second["pid"] != first["pid"]

        asked = caller.call(
            f"{name}.ask", {"method": "elicitation/create"}, inputs={"elicitation": lambda _: {"action": "decline"}}
        )
        assert asked.value["answer"]["result"] == {"action": "decline"}

        caller.call(f"{name}.grow", {"name": "sprout"})
        eventually(lambda: "sprout" in offered_by(caller, name))
    assert is_gone(second["pid"])


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["missing.py"], 2, "Cannot read"),
        (["npx", "server"], 2, "put -- in front"),
        (["--", sys.executable, "-c", "raise SystemExit('No API key.')"], 1, "| No API key."),
    ],
)
def test_what_cannot_be_served_is_explained(broker, name, arguments, status, said):
    assert said in broker.run("provide", "--as", name, *arguments, status=status).stderr


def test_nothing_is_provided_as_the_operator_by_omission(broker):
    assert "--as NAME" in broker.run("provide", "tools.py", status=2).stderr


def test_a_script_that_uses_both_clients_on_several_loops_exits_quietly(broker):
    script = """
import asyncio, substrate

async def main(closing):
    client = substrate.AsyncClient("operator")
    await client.call("admin.status")
    if closing:
        await client.close()

substrate.Client("operator").call("admin.status")
for round in range(30):
    asyncio.run(main(round % 2))
"""
    done = subprocess.run([sys.executable, "-c", script], env=broker.env, capture_output=True, timeout=PATIENCE)
    assert (done.returncode, done.stderr) == (0, b"")
