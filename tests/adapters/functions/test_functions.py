import asyncio
import datetime
import enum
import subprocess
import sys
from dataclasses import dataclass

import psutil
import pytest
from pydantic import BaseModel

import substrate
from substrate import State
from tests.raw import refusal, start


class Colour(enum.Enum):
    RED = "red"


class Invoice(BaseModel):
    due: datetime.date
    colour: Colour


@dataclass
class Point:
    x: int


@substrate.tool(name="bill", annotations={"readOnlyHint": True})
def make_invoice(day: datetime.date, schema: Colour = Colour.RED, *, _days: int = 1) -> Invoice:
    """Make an invoice."""
    return Invoice(due=day + datetime.timedelta(_days), colour=schema)


async def points(count: int) -> list[Point]:
    return [Point(x) for x in range(count)]


def lies() -> int:
    return "many"


def exits() -> None:
    sys.exit(3)


def stops() -> int:
    return next(iter(()))


async def stubborn(call: substrate.Invocation) -> str:
    call.progress(0)
    try:
        await asyncio.Future()
    except asyncio.CancelledError:
        return "finished anyway"


@pytest.fixture(scope="module")
def embedded(tmp_path_factory):
    functions = {"app": [make_invoice, points, lies, exits, stops, stubborn]}
    with substrate.Broker(home=tmp_path_factory.mktemp("home"), functions=functions) as broker:
        yield broker.client("operator")


def test_a_signature_becomes_a_schema_and_arguments_arrive_typed(embedded):
    (tool,) = (tool for tool in embedded.tools() if tool["name"] == "app.bill")
    assert (tool["description"], tool["annotations"]) == ("Make an invoice.", {"readOnlyHint": True})
    assert list(tool["inputSchema"]["properties"]) == ["day", "schema", "_days"]
    assert tool["inputSchema"]["required"] == ["day"]
    assert tool["outputSchema"]["required"] == ["due", "colour"]
    assert embedded.call("app.bill", {"day": "2030-01-31", "_days": 2}).value == {"due": "2030-02-02", "colour": "red"}


def test_a_value_that_is_not_an_object_is_wrapped_for_mcp_and_unwrapped_for_python(embedded):
    call = embedded.call("app.points", {"count": 2})
    assert call.result["structuredContent"] == {"result": [{"x": 0}, {"x": 1}]}
    assert call.value == [{"x": 0}, {"x": 1}]


def test_what_only_the_type_can_check_is_refused_before_the_function_runs(embedded):
    error = refusal(lambda: embedded.call("app.bill", {"day": "2030-02-31"}))
    assert (error.call.state, error.details["field"]) == (State.REFUSED, "/day")


@pytest.mark.parametrize("tool", ["app.lies", "app.exits", "app.stops"])
def test_a_function_that_misbehaves_fails_its_call_and_nothing_else(embedded, tool):
    assert embedded.call(tool, check=False).state is State.FAILED
    assert embedded.call("app.points", {"count": 0}).value == []


def test_a_function_that_swallows_its_cancellation_is_not_called_cancelled(embedded):
    assert embedded.cancel(start(embedded, "app.stubborn")).state is State.UNKNOWN


def test_only_a_tool_error_shows_its_text_to_the_caller(broker, agent):
    assert refusal(lambda: agent.call("lab.fail", {"politely": True})).message == "No such order."
    assert "hunter2" not in str(agent.call("lab.fail", {"politely": False}, check=False).to_json())
    assert "KeyError at lab.py" in broker.log


def test_blocking_functions_do_not_stall_other_calls(agent, gate):
    blocked = [start(agent, "lab.block", gate=gate) for _ in range(50)]
    assert agent.call("lab.echo", {"value": 1}).value == 1
    gate.touch()
    assert {agent.wait(call_id).value for call_id in blocked} == {"done"}


def test_a_broken_file_is_reported_with_its_line_and_a_reload_picks_up_the_mended_one(serve, tmp_path):
    files = {
        "syntax": "import substrate\ndef broken(:\n",
        "imports": "\n\nimport no_such_module\n",
        "empty": "x = 1\n",
        "untypable": "import substrate, socket\n@substrate.tool\ndef f(s: socket.socket): ...\n",
    }
    for name, text in files.items():
        (tmp_path / f"{name}.py").write_text(text)
    broker = serve({"functions": {name: tmp_path / f"{name}.py" for name in [*files, "missing"]}})
    causes = {provider["name"]: provider["cause"] for provider in broker.admin("status", wait=True)["providers"]}
    assert "syntax.py:2:" in causes["syntax"]
    assert "imports.py:3: ModuleNotFoundError" in causes["imports"]
    assert "@substrate.tool" in causes["empty"]
    assert "f cannot be a tool" in causes["untypable"]
    assert "No such file" in causes["missing"]
    assert refusal(lambda: broker.client().call("syntax.one")).reason == "PROVIDER_UNAVAILABLE"

    (tmp_path / "syntax.py").write_text("import substrate\r\n@substrate.tool\r\ndef one(): return 1\r\n", "utf-16")
    broker.admin("reload")
    assert broker.client().call("syntax.one").value == 1


@pytest.mark.anyio
async def test_an_embedded_broker_has_the_same_gate_and_ledger_and_no_socket(serve):
    daemon = serve(start=False)
    listening = psutil.Process().net_connections()
    config = {"agents": {"intern": {"allow": ["app.points"]}}}
    async with substrate.AsyncBroker(config, home=daemon.home, functions={"app": [points, lies]}) as broker:
        intern = broker.client("intern")
        call = await intern.call("app.points", {"count": 1})
        assert (await intern.call("app.lies", check=False)).error.reason == "NOT_ALLOWED"
        claims = call.verify(broker.did)
        assert (claims["door"], claims["assurance"]) == ("embedded", "signed")
        assert all(c in listening for c in psutil.Process().net_connections() if c.status == "LISTEN")
    assert "intact" in daemon.run("audit", "verify").stdout
    assert [entry["state"] for entry in daemon.start().admin("audit_log")["entries"]] == ["refused", "succeeded"]


def test_importing_the_client_loads_the_client_alone():
    probe = "from substrate import Client; import sys; print(*sys.modules)"
    loaded = set(
        subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True, check=True).stdout.split()
    )
    assert "substrate.client.blocking" in loaded
    assert not loaded & {"apsw", "pydantic", "grpc", "substrate.gate", "substrate_adapters"}
