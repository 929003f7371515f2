import socket
import subprocess
import sys
import time
import uuid

import pytest

import substrate
from substrate.doors.telemetry.export import Wanted, wanted_by
from tests.adapters.mcp.door.callers import Legacy, Modern, Response
from tests.adapters.models.server import ModelServer
from tests.features.connected.support import providing
from tests.harness import PATIENCE, eventually
from tests.raw import LAB

pytestmark = pytest.mark.slow

PARENT = "00f067aa0ba902b7"
HOLD = {"rules": [{"name": "review", "tools": ["lab.order"], "then": "hold"}]}


def context(flags="01"):
    trace = uuid.uuid4().hex
    return trace, f"00-{trace}-{PARENT}-{flags}"


@pytest.fixture(scope="module")
def model():
    with ModelServer() as running:
        yield running


@pytest.fixture(scope="module")
def broker(serve_for_module, collector, model):
    return serve_for_module(LAB | {"models": {"llm": model.entry()}}, env=collector.env())


@pytest.fixture(scope="module")
def ada(broker):
    return broker.enrol("ada", "lab.*", "llm.*", "shop.*", "substrate.send")


def test_a_call_without_a_context_begins_a_trace_that_its_receipt_names(broker, ada, collector):
    call = ada.call("lab.echo", {"value": "for no collector"})
    span = collector.of(call)
    assert (span.name, span.parent, span.failed) == ("execute_tool lab.echo", "", False)
    assert span.resource["service.name"] == "substrate"
    assert call.verify(broker.did)["span"] == f"00-{span.trace}-{span.id}-01"
    assert b"for no collector" not in collector.raw


@pytest.mark.parametrize("given", ["nonsense", f"00-{'0' * 32}-{PARENT}-01", f"ff-{'a' * 32}-{PARENT}-01"])
def test_a_malformed_context_begins_a_new_trace(ada, collector, given):
    assert collector.of(ada.call("lab.echo", traceparent=given)).parent == ""


def test_failures_have_a_type_and_an_unknown_tool_names_no_span(ada, collector):
    failed = collector.of(ada.call("lab.fail", {"politely": True}, check=False))
    refused = collector.of(ada.call("elsewhere.x", check=False))
    assert (failed.failed, failed.attributes["error.type"]) == (True, "tool_error")
    assert (refused.name, refused.failed, refused.attributes["error.type"]) == ("execute_tool", True, "NOT_ALLOWED")


@pytest.mark.parametrize("era", [Legacy, Modern])
def test_the_mcp_door_takes_a_context_from_meta(broker, ada, collector, era):
    trace, given = context()
    client = era(f"{broker.http}/mcp", broker.admin("token_create", name="ada")["token"])
    client.call("lab__echo", traceparent=given)
    client.close()
    [span] = collector.trace(trace, 1)
    assert (span.name, span.parent, span.attributes["mcp.method.name"]) == ("tools/call lab.echo", PARENT, "tools/call")


def test_the_mcp_door_takes_a_context_from_the_http_header(broker, ada, collector):
    trace, given = context()
    headers = {"authorization": f"Bearer {broker.admin('token_create', name='ada')['token']}", "traceparent": given}
    headers |= {"content-type": "application/json", "accept": "application/json"}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "lab__echo"}}
    assert Response(f"{broker.http}/mcp", request, headers).status == 200
    assert [span.parent for span in collector.trace(trace, 1)] == [PARENT]


def test_a_models_span_has_its_name_and_tokens_and_its_server_is_sent_that_span(ada, collector, model):
    span = collector.of(ada.call("llm.ask", {"prompt": "Name a colour."}))
    wanted = {"request.model": "tiny", "usage.input_tokens": 10, "usage.output_tokens": 5, "operation.name": "chat"}
    assert (span.name, {name: span.attributes[f"gen_ai.{name}"] for name in wanted}) == ("chat tiny", wanted)
    assert model.requests[-1].headers["traceparent"] == f"00-{span.trace}-{span.id}-01"


def test_what_a_providing_agent_calls_is_below_the_call_that_it_serves(broker, ada, collector):
    shop = broker.enrol("shop", "substrate.provide", "lab.*")

    def buy() -> str:
        return shop.call("lab.echo").id

    with providing(shop, buy):
        outer = ada.call("shop.buy")
    [inner] = eventually(lambda: collector.having("substrate.call.id", outer.value))
    assert (inner.trace, inner.parent) == (collector.of(outer).trace, collector.of(outer).id)


def test_a_reply_with_no_context_joins_the_trace_of_its_cause(broker, ada, collector):
    bob = broker.enrol("bob", "substrate.send")
    sent = ada.send("bob", "hello")
    reply = bob.send("ada", "hello", reply_to=sent.id)
    assert "traceparent" not in reply.receipt.claims
    assert (collector.of(reply).trace, collector.of(reply).parent) == (collector.of(sent).trace, collector.of(sent).id)


@pytest.mark.anyio
async def test_a_handler_continues_each_messages_trace_and_none_after_its_loop(broker, ada, collector):
    broker.enrol("cy", "lab.*")
    sent, made = [ada.send("cy", number) for number in range(2)], []
    async with substrate.AsyncClient("cy", home=broker.home) as cy:
        async with cy.messages(wait=0) as inbox:
            async for _ in inbox:
                made.append(await cy.call("lab.echo"))
        made.append(await cy.call("lab.echo"))
    assert [collector.of(call).parent for call in made] == [*(collector.of(call).id for call in sent), ""]


def test_a_context_that_is_not_sampled_is_passed_on_and_not_exported(ada, collector, model):
    trace, given = context("00")
    ada.call("llm.ask", {"prompt": "Again."}, traceparent=given)
    collector.of(ada.call("lab.echo"))
    passed = model.requests[-1].headers["traceparent"].split("-")
    assert (passed[1], passed[3]) == (trace, "00")
    assert trace not in {span.trace for span in collector.spans}


def test_the_sampler_of_the_environment_decides(serve, collector):
    operator = serve(LAB, env=collector.env(OTEL_TRACES_SAMPLER="parentbased_always_off")).client()
    alone = operator.call("lab.echo")
    collector.of(operator.call("lab.echo", traceparent=context()[1]))
    assert not collector.having("substrate.call.id", alone.id)


def test_a_held_call_is_one_span_across_a_restart(serve, collector, new_store):
    broker, (trace, given) = serve(LAB | HOLD, env=collector.env(), store=new_store()), context()
    held = broker.enrol("ada", "lab.*").call("lab.order", {"lines": []}, wait=False, traceparent=given)
    broker.kill()
    broker.start().run("approve", held.id)
    [span] = collector.trace(trace, 1)
    assert (span.parent, span.attributes["substrate.state"]) == (PARENT, "succeeded")
    assert span.seconds > 0.05


def test_payloads_are_as_stored_and_never_those_of_the_brokers_own_tools(serve, collector):
    config = LAB | {"filters": [{"name": "private", "tools": "lab.*", "find": "email", "then": "redact"}]}
    broker = serve(config, env=collector.env(OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="true"))
    made = broker.client().call("admin.token_create", {"name": "operator"})
    span = collector.of(broker.enrol("ada", "lab.*").call("lab.echo", {"value": "to ada@example.com"}))
    assert all("to [redacted:email]" in span.attributes[f"gen_ai.tool.call.{part}"] for part in ("arguments", "result"))
    assert "gen_ai.tool.call.result" not in collector.of(made).attributes
    assert b"ada@example.com" not in collector.raw
    assert made.value["token"].encode() not in collector.raw


def test_the_last_spans_are_sent_at_shutdown(serve, collector):
    broker = serve(LAB, env=collector.env("grpc", OTEL_BSP_SCHEDULE_DELAY="600000"))
    call = broker.client().call("lab.echo")
    assert broker.stop() == 0
    assert collector.having("substrate.call.id", call.id)


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_collector_that_never_answers_holds_up_neither_calls_nor_the_shutdown(serve, collector, protocol):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        broker = serve(LAB, env=collector.env(protocol, OTEL_EXPORTER_OTLP_TIMEOUT="60", **address))
        operator, began = broker.client(), time.monotonic()
        for _ in range(20):
            operator.call("lab.echo")
        assert broker.stop() == 0
        assert time.monotonic() - began < PATIENCE / 2
    assert "did not take the last spans" in broker.log


def test_with_tracing_off_a_context_is_passed_on_as_it_came(serve, model):
    _, given = context()
    call = serve({"models": {"llm": model.entry()}}).client().call("llm.ask", {"prompt": "Off."}, traceparent=given)
    assert model.requests[-1].headers["traceparent"] == given
    assert "span" not in call.receipt.claims


def test_the_daemon_and_the_sdk_import_neither_library():
    code = "import sys, substrate.daemon.serve, substrate.client.blocking; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not [name for name in loaded if name.startswith(("opentelemetry", "prometheus"))]


def test_a_missing_extra_is_named(serve, collector, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['opentelemetry.sdk'] = None")
    with pytest.raises(AssertionError, match=r"pip install 'substrate-broker\[otel\]'"):
        serve(env=collector.env(PYTHONPATH=str(tmp_path)))


@pytest.mark.parametrize(
    ("variables", "exporters"),
    [
        ({"SERVICE_NAME": "x", "EXPORTER_OTLP_ENDPOINT": ""}, None),
        ({"EXPORTER_OTLP_ENDPOINT": "x", "SDK_DISABLED": "TRUE"}, None),
        ({"EXPORTER_OTLP_ENDPOINT": "x", "TRACES_EXPORTER": "none"}, None),
        ({"EXPORTER_OTLP_TRACES_ENDPOINT": "x"}, {"http/protobuf"}),
        ({"TRACES_EXPORTER": "otlp, console", "EXPORTER_OTLP_TRACES_PROTOCOL": "grpc"}, {"grpc", "console"}),
    ],
)
def test_tracing_is_off_unless_an_endpoint_or_an_exporter_is_set(variables, exporters):
    wanted = wanted_by({f"OTEL_{name}": value for name, value in variables.items()})
    assert wanted == (exporters and Wanted(frozenset(exporters), payloads=False))


def test_a_protocol_that_the_broker_lacks_is_named():
    with pytest.raises(substrate.SubstrateError, match="OTEL_EXPORTER_OTLP_PROTOCOL is 'http/json'"):
        wanted_by({"OTEL_TRACES_EXPORTER": "otlp", "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"})
