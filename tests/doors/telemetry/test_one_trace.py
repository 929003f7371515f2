"""One request through four brokers, each of which exports its own spans."""

import json

import pytest
from opentelemetry.sdk.trace import TracerProvider

from tests.adapters.didcomm.support import LOOPBACK
from tests.harness import PATIENCE, eventually
from tests.raw import LAB

RIGHTS = ["lab.*", "substrate.send", "substrate.provide"]


def token(broker, *allow):
    broker.enrol("partner", *allow)
    return {"Authorization": "Bearer " + broker.admin("token_create", name="partner")["token"]}


@pytest.mark.slow
def test_a_call_across_grpc_a_workflow_mcp_a2a_didcomm_and_mail_is_one_connected_trace(serve, collector, tmp_path):
    def broker(name, config, protocol="http/protobuf"):
        return serve(config | LOOPBACK, env=collector.env(protocol, OTEL_SERVICE_NAME=name))

    fourth, third = broker("fourth", LAB, "grpc"), broker("third", {})
    url = fourth.admin("didcomm_invite", name="third", allow=RIGHTS)["url"]
    third.admin("didcomm_accept", name="fourth", url=url, allow=RIGHTS)
    eventually(lambda: any(tool["name"] == "fourth.lab.echo" for tool in third.client().tools()))
    second = broker(
        "second", {"a2aAgents": {"far": {"url": f"{third.http}/a2a/fourth", "headers": token(third, "fourth.*")}}}
    )
    steps = {
        "ask": {"call": "second.far__send", "with": {"skill": "lab.echo", "data": {"value": "there"}}},
        "tell": {"call": "substrate.send", "with": {"to": "bob", "body": "${{ steps.ask.value.result }}"}},
    }
    (tmp_path / "relay.json").write_text(json.dumps({"workflow": "relay", "steps": steps}))
    servers = {"second": {"url": f"{second.http}/mcp", "headers": token(second, "far.*")}}
    first = broker("first", LAB | {"mcpServers": servers, "workflows": str(tmp_path / "relay.json")})
    ada, bob = first.enrol("ada", "relay.*", "second.*", "substrate.send"), first.enrol("bob", *RIGHTS)

    tracer = TracerProvider(shutdown_on_exit=False).get_tracer("application")
    with tracer.start_as_current_span("ada's work") as work:
        ada.call("relay.run")
    with tracer.start_as_current_span("bob's loop"), bob.messages(wait=PATIENCE) as inbox:
        message = next(inbox)
        bob.call("lab.echo", {"value": message.body})
        message.reply("thanks")

    context = work.get_span_context()
    spans = collector.trace(f"{context.trace_id:032x}", 8)

    def below(parent):
        return {
            (span.resource["service.name"], span.attributes["substrate.door"], span.name): below(span.id)
            for span in spans
            if span.parent == parent
        }

    assert (message.body, len(spans)) == ("there", 8)
    assert below(f"{context.span_id:016x}") == {
        ("first", "grpc", "invoke_workflow relay"): {
            ("first", "broker", "tools/call second.far__send"): {
                ("second", "mcp", "invoke_agent far"): {
                    ("third", "a2a", "execute_tool fourth.lab.echo"): {
                        ("fourth", "didcomm", "execute_tool lab.echo"): {},
                    },
                },
            },
            ("first", "broker", "execute_tool substrate.send"): {
                ("first", "grpc", "execute_tool lab.echo"): {},
                ("first", "grpc", "execute_tool substrate.send"): {},
            },
        },
    }

    sent = third.enrol("cy", "substrate.send").send("operator@fourth", "over the border")
    [arrived] = fourth.client().receive(wait=PATIENCE)
    assert (collector.of(arrived).trace, collector.of(arrived).parent) == (
        collector.of(sent).trace,
        collector.of(sent).id,
    )
