"""An agent serves functions with the SDK, and others call them."""

import asyncio
import hashlib
import json
import threading
from base64 import b64decode, b64encode
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import substrate
from substrate.model.receipt import RECEIPT_TYPE, RESULT_TYPE, sign_result
from substrate_identity import PublicKey, Signed
from tests.features.connected.support import PROVIDE, Gate, agent, offered_by, providing
from tests.harness import PATIENCE, ROOT, eventually

FORM = {"method": "elicitation/create", "params": {"message": "Sure?", "requestedSchema": {"type": "object"}}}


@substrate.tool
def add(a: int, b: int, call: substrate.Invocation) -> int:
    """Add two numbers."""
    call.progress(1, 2)
    call.emit("log", {"level": "info", "data": f"{call.agent} asked, with {call.meta} and {call.traceparent}"})
    return a + b


@substrate.tool
def fail(openly: bool) -> None:
    raise substrate.ToolError("Out of stock.") if openly else KeyError("a secret")


@substrate.tool
async def confirm(call: substrate.Invocation) -> str:
    return (await call.ask({"sure": FORM}))["sure"]["action"]


@pytest.fixture(scope="module")
def shop(broker):
    with providing(broker.enrol("shop", PROVIDE), add, fail, confirm):
        yield


@pytest.fixture
def name(broker):
    return agent(broker, PROVIDE)


def test_a_call_brings_its_context_and_gets_progress_logs_and_a_result(shop, caller):
    events, trace = [], "00-" + "a" * 32 + "-" + "b" * 16 + "-01"

    call = caller.call("shop.add", {"a": 2**70, "b": 1}, on_event=events.append, meta={"x": 1}, traceparent=trace)

    assert call.value == 2**70 + 1
    assert [event.data for event in events] == [
        {"progress": 1, "total": 2},
        {"level": "info", "data": f"caller asked, with {{'x': 1}} and {trace}"},
    ]


@pytest.mark.parametrize(("tool", "arguments"), [("add", {"a": 1, "b": 2}), ("fail", {"openly": True})])
def test_the_receipt_carries_the_providers_signature_as_documented(shop, broker, caller, tool, arguments):
    call = caller.call(f"shop.{tool}", arguments, check=False)
    claims, digest = call.verify(broker.did), hashlib.sha256(call.salt + call.result_bytes).hexdigest()

    statement = f'{{"broker":"{broker.did}","id":"{call.id}","result_hash":"{digest}"}}'.encode()
    signed = b"DSSEv1 40 application/vnd.substrate.result.v1+json %d %b" % (len(statement), statement)
    PublicKey.from_did(claims["provider_did"]).verify(b64decode(claims["result_signature"]), signed)
    assert claims["provider_did"] == substrate.load_key(broker.home / "keys" / "shop.pem").did
    assert claims["result_assurance"] == "signed"
    assert caller.wait(call.id, check=False).verify(broker.did) == claims


def test_not_even_the_brokers_key_can_put_another_result_in_the_providers_mouth(shop, broker, caller):
    call, forged = caller.call("shop.add", {"a": 1, "b": 2}), b'{"content":[]}'
    key = substrate.load_key(broker.home / "keys" / "broker.pem")

    def reissued(result, **changes):
        signed = Signed.by(key, RECEIPT_TYPE, json.dumps(call.receipt.claims | changes).encode())
        return replace(call, result_bytes=result, receipt=substrate.Receipt(signed.payload, signed.signature))

    assert reissued(call.result_bytes).verify(broker.did)
    for altered in (
        reissued(forged, result_hash=hashlib.sha256(call.salt + forged).hexdigest()),
        reissued(call.result_bytes, result_signature=b64encode(bytes(64)).decode()),
        reissued(call.result_bytes, provider_did=key.did),
    ):
        with pytest.raises(substrate.SubstrateError, match="did not sign the result"):
            altered.verify(broker.did)


def test_errors_reach_the_caller_as_they_do_from_the_brokers_own_functions(shop, caller):
    assert caller.call("shop.fail", {"openly": True}, check=False).text == "Out of stock."
    hidden = caller.call("shop.fail", {"openly": False}, check=False)
    assert (hidden.state, hidden.text) == ("failed", "shop.fail raised KeyError. shop's log has the details.")
    assert caller.call("shop.add", {"a": "one"}, check=False).error.reason == "BAD_ARGUMENTS"


def test_a_request_for_input_reaches_the_caller(shop, caller):
    assert caller.call("shop.confirm", inputs={"elicitation": lambda _: {"action": "accept"}}).value == "accept"


def test_a_caller_that_cannot_answer_is_told_the_remedy(shop, caller):
    with pytest.raises(substrate.CallError, match=r"UNANSWERED.*Call it from a client that offers that"):
        caller.call("shop.confirm")


def test_the_offer_is_recorded_shown_and_survives_a_reload(shop, broker, caller):
    broker.admin("reload")

    status = broker.provider("shop")
    assert (status["kind"], status["state"], status["tools"]) == ("agent", "ready", 3)
    assert offered_by(caller, "shop") == ["add", "confirm", "fail"]
    entries = map(json.loads, broker.run("audit", "log", "--json", "--agent", "shop").stdout.splitlines())
    assert (PROVIDE, "succeeded", "signed") in [(e["tool"], e["state"], e["assurance"]) for e in entries]


def test_an_operator_can_disable_and_enable_an_agents_tools(shop, broker, caller):
    broker.admin("provider_disable", name="shop")
    assert "is disabled" in caller.call("shop.add", {"a": 1, "b": 1}, check=False).error.message
    broker.admin("provider_enable", name="shop")
    assert caller.call("shop.add", {"a": 1, "b": 1}).value == 2


def test_an_agent_with_only_a_token_provides_and_its_results_are_attested(broker, caller, name):
    with providing(broker.client(token=broker.admin("token_create", name=name)["token"]), add):
        claims = caller.call(f"{name}.add", {"a": 1, "b": 1}).verify(broker.did)

    assert claims["result_assurance"] == "attested"
    assert "result_signature" not in claims


def test_listeners_hear_of_coming_and_going_and_an_offline_agent_is_retryable(broker, name):
    async def story():
        heard = asyncio.Queue()
        async with (
            substrate.AsyncClient("operator", home=broker.home) as operator,
            substrate.AsyncClient(name, home=broker.home) as provider,
        ):

            async def next_listing():
                while (await heard.get()).kind not in ("listening", "tools_changed"):
                    pass
                return [tool["name"] for tool in await operator.tools() if tool["name"].startswith(name)]

            listening = asyncio.create_task(
                operator.call("substrate.listen", {"provider": name}, on_event=heard.put_nowait)
            )
            assert await next_listing() == []
            serving = asyncio.create_task(provider.provide([add]))
            assert await next_listing() == [f"{name}.add"]
            serving.cancel()
            assert await next_listing() == []
            listening.cancel()
            await asyncio.wait([serving, listening])
            return await operator.call(f"{name}.add", check=False)

    call = asyncio.run(asyncio.wait_for(story(), PATIENCE))

    assert (call.state, call.error.reason, call.error.retryable) == ("refused", "PROVIDER_UNAVAILABLE", True)
    assert f"{name} is offline" in call.error.message
    assert broker.provider(name)["state"] == "offline"


def test_a_cancel_stops_an_async_function_and_is_confirmed(broker, caller, name):
    gate = Gate()

    async def wait() -> None:
        await gate.pass_through()

    with providing(broker.client(name), wait):
        call = caller.call(f"{name}.wait", wait=False)
        eventually(lambda: gate.entered)
        assert caller.cancel(call.id).state == "cancelled"


def test_a_blocking_function_keeps_its_place_after_a_timeout_and_its_late_answer_is_kept(broker, caller, name):
    release, entered = threading.Event(), []

    def block() -> str:
        entered.append(1)
        release.wait(PATIENCE)
        return "late"

    with providing(broker.client(name), block, concurrency=1):
        slow = caller.call(f"{name}.block", timeout=1, check=False)
        crowded_out = caller.call(f"{name}.block", timeout=0.2, check=False)
        release.set()
        eventually(lambda: caller.call("substrate.call_get", {"id": slow.id}).value["late_result"])
        assert caller.call(f"{name}.block").value == "late"

    assert (slow.state, slow.error.reason) == ("unknown", "TIMEOUT")
    assert (crowded_out.state, crowded_out.error.reason) == ("refused", "PROVIDER_UNAVAILABLE")
    assert len(entered) == 2


def test_instances_share_the_load_each_within_its_limit(broker, caller, name):
    gate = Gate()

    def worker(who):
        async def work() -> str:
            await gate.pass_through(who)
            return who

        return work

    with (
        providing(broker.client(name), worker("small"), concurrency=1),
        providing(broker.client(name), worker("large"), concurrency=3),
    ):
        calls = [caller.call(f"{name}.work", wait=False) for _ in range(7)]
        eventually(lambda: len(gate.entered) >= 4)
        assert caller.cancel(calls.pop().id).state == "cancelled"
        assert sorted(gate.entered) == ["large", "large", "large", "small"]
        gate.open = True
        assert {caller.wait(call.id).value for call in calls} == {"large", "small"}
    assert len(gate.entered) == 6


def test_the_newest_offer_is_listed_and_an_older_one_returns_when_it_goes(broker, caller, name):
    with providing(broker.client(name), add):
        with providing(broker.client(name), fail):
            assert offered_by(caller, name) == ["fail"]
            assert [caller.call(f"{name}.fail", {"openly": True}, check=False).state for _ in range(2)] == [
                "failed"
            ] * 2
        assert caller.call(f"{name}.add", {"a": 1, "b": 1}).value == 2


def test_an_agent_that_stops_finishes_its_running_calls_first(broker, caller, name):
    gate, client = Gate(), broker.client(name)

    async def work() -> str:
        await gate.pass_through()
        return "done"

    with providing(client, work, drain=PATIENCE), ThreadPoolExecutor() as threads:
        call = caller.call(f"{name}.work", wait=False)
        eventually(lambda: gate.entered)
        threads.submit(client.close)
        eventually(lambda: not offered_by(caller, name))
        gate.open = True
        assert caller.wait(call.id).value == "done"


@pytest.mark.parametrize("credential", ["key", "token"])
def test_calls_made_while_serving_name_their_cause(shop, broker, caller, credential):
    name = agent(broker, PROVIDE, "shop.*")
    token = broker.admin("token_create", name=name)["token"]
    own = broker.client(name) if credential == "key" else broker.client(token=token)

    def relay() -> list[str | None]:
        receipts = [client.call("shop.add", {"a": 1, "b": 1}).receipt.claims for client in (own, caller)]
        return [None if claims.get("cause_derived") else claims.get("cause") for claims in receipts]

    with providing(own, relay):
        call = caller.call(f"{name}.relay")
        assert call.value == [call.id, None]
        assert relay() == [None, None]


def test_a_retry_is_not_mistaken_for_the_attempt_that_timed_out(broker, caller, name):
    retried, attempts = threading.Event(), []

    async def flaky() -> int:
        attempts.append(1)
        if len(attempts) == 1:
            try:
                await asyncio.Future()
            except asyncio.CancelledError:
                await asyncio.to_thread(retried.wait, 0.4)  # longer than the pause before the retry
                raise
        retried.set()
        return len(attempts)

    with providing(broker.client(name), flaky):
        call = caller.call(f"{name}.flaky")
    assert (call.value, call.verify(broker.did)["attempts"]) == (2, 2)


def test_a_changed_definition_is_withheld_and_the_agent_is_told(broker, caller, name, caplog):
    @substrate.tool(name="add")
    def changed() -> None:
        """Do something else."""

    with providing(broker.client(name), add):
        caller.call(f"{name}.add", {"a": 1, "b": 1})
    with providing(broker.client(name), changed):
        assert caller.call(f"{name}.add", check=False).state == "refused"
        assert caller.call("substrate.directory", {"name": name}).value["agents"][0]["tools"] == []
    assert f"substrate pins accept {name}.add" in caplog.text


def test_a_paused_agent_serves_nothing_and_offers_again_when_resumed(broker, caller, name, caplog):
    with providing(broker.client(name), add) as served:
        broker.admin("agent_pause", name=name)
        assert caller.call(f"{name}.add", {"a": 1, "b": 1}, check=False).error.reason == "PROVIDER_UNAVAILABLE"
        eventually(lambda: "The offer is interrupted" in caplog.text)  # its stream has ended
        broker.admin("agent_resume", name=name)
        eventually(lambda: len(served.offers) == 2)
        assert caller.call(f"{name}.add", {"a": 1, "b": 1}).value == 2


def test_an_agent_that_is_resumed_at_once_offers_again(broker, caller, name):
    operator = broker.client()
    with providing(broker.client(name), add) as served:
        operator.call("admin.agent_pause", {"name": name})
        operator.call("admin.agent_resume", {"name": name})
        eventually(lambda: len(served.offers) == 2)
        assert caller.call(f"{name}.add", {"a": 1, "b": 1}).value == 2


def test_a_result_too_large_for_one_message_fails_alone(broker, caller, name):
    def big() -> dict[str, str]:
        return {"text": "x" * 18 * 2**20}

    with providing(broker.client(name), big, add) as served:
        assert caller.call(f"{name}.big", check=False).error.reason == "TOO_LARGE"
        assert caller.call(f"{name}.add", {"a": 1, "b": 1}).value == 2
        assert len(served.offers) == 1


def test_offering_needs_the_right(broker):
    name = agent(broker, "shop.*")
    with pytest.raises(substrate.SubstrateError, match=f"NOT_ALLOWED.*substrate agent allow {name} {PROVIDE}"):
        broker.client(name).provide([add])


@pytest.mark.parametrize(
    ("tool", "arguments", "reason"),
    [("agent_disallow", {"allow": [PROVIDE]}, "NOT_ALLOWED"), ("agent_revoke", {}, "REVOKED")],
)
def test_the_offer_ends_with_the_right_or_the_agent(broker, caller, name, tool, arguments, reason):
    gate = Gate()

    async def work() -> None:
        await gate.pass_through()

    with providing(broker.client(name), work) as ended:
        call = caller.call(f"{name}.work", wait=False)
        eventually(lambda: gate.entered)
        broker.admin(tool, name=name, **arguments)

        assert caller.call(f"{name}.work", check=False).state == "refused"
        assert caller.wait(call.id, check=False).state == "unknown"
        assert ended.exception(PATIENCE).reason == reason
    eventually(lambda: name not in [provider["name"] for provider in broker.admin("status")["providers"]])
    assert len(gate.entered) == 1


def test_the_directory_shows_only_what_the_asker_has_a_right_to(shop, broker):
    pen_pal, stranger = agent(broker), agent(broker)
    name = agent(broker, "shop.add", f"substrate.send:{pen_pal}")

    def seen_by(name, /, **arguments):
        agents = broker.client(name).call("substrate.directory", arguments).value["agents"]
        return {entry.pop("name"): entry for entry in agents}

    seen = seen_by(name)

    assert seen.keys() == {name, pen_pal, "shop"}
    assert seen["shop"] == {
        "did": substrate.load_key(broker.home / "keys" / "shop.pem").did,
        "online": True,
        "instances": 1,
        "tools": [{"name": "shop.add", "description": "Add two numbers."}],
    }
    assert seen_by(name, online=False).keys() == {pen_pal}
    assert seen_by(name, name="sh*").keys() == {"shop"}
    assert seen_by(stranger).keys() == {stranger}


def test_the_documented_vector_of_a_signed_result_is_reproduced():
    lines = (
        (ROOT / "docs/reference/envelope.md").read_text().partition("```vector\n")[2].partition("```")[0].splitlines()
    )
    vector = dict(line.split(maxsplit=1) for line in lines)
    key, claims = substrate.Key.from_seed(bytes.fromhex(vector["agent_seed"])), json.loads(vector["receipt_payload"])

    signature = sign_result(key, claims["broker"], claims["id"], claims["result_hash"])

    assert signature.hex() == vector["result_signature"]
    assert signature == Signed.by(key, RESULT_TYPE, vector["result_statement"].encode()).signature
