import json
from types import SimpleNamespace
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

from substrate import AsyncBroker
from substrate.doors.telemetry.metrics import MOST_PROVIDERS, Tally
from tests.adapters.models.server import ModelServer
from tests.features.connected.support import providing
from tests.harness import PATIENCE, eventually
from tests.postgres import Postgres
from tests.raw import LAB

HOLD = {"rules": [{"name": "review", "tools": ["lab.order"], "then": "hold"}]}
OPEN = {"metrics": {"anonymous": True}}


def get(url, token=None):
    try:
        answer = urlopen(Request(url, headers={"authorization": f"Bearer {token}"} if token else {}), timeout=PATIENCE)
    except HTTPError as refusal:
        answer = refusal
    with answer:
        return answer.status, answer.read().decode()


class Scraped:
    def __init__(self, url, token=None):
        status, self.text = get(url, token)
        assert status == 200, self.text
        self.samples = [sample for family in text_string_to_metric_families(self.text) for sample in family.samples]

    def __call__(self, name, **labels):
        found = [
            one for one in self.samples if one.name == f"substrate_{name}" and labels.items() <= one.labels.items()
        ]
        assert found, f"no {name} with {labels}"
        return sum(one.value for one in found)


def token_for(broker, name, *allow):
    broker.enrol(name, *allow)
    return broker.admin("token_create", name=name)["token"]


def grpc_health(broker):
    with grpc.insecure_channel(broker.address) as channel:
        status = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=PATIENCE).status
    return health_pb2.HealthCheckResponse.ServingStatus.Name(status)


def test_the_figures_are_those_of_what_happened(serve, new_store, tmp_path):
    waiting = {"workflow": "slow", "steps": {"wait": {"call": "lab.until", "with": {"gate": str(tmp_path / "gate")}}}}
    (tmp_path / "slow.json").write_text(json.dumps(waiting))
    with ModelServer() as model:
        config = LAB | HOLD | {"workflows": str(tmp_path / "slow.json"), "models": {"llm": model.entry()}}
        broker = serve(config, store=new_store())
        token = token_for(broker, "prometheus", "admin.metrics")
        ada = broker.enrol("ada", "lab.*", "slow.*", "llm.*", "substrate.send")
        ada.call("llm.ask", {"prompt": "Hello"})
    for number in range(3):
        ada.call("lab.echo")
        ada.send("ada", number)
    ada.receive(max=1)[0].nack(dead=True)
    ada.call("lab.fail", {"politely": True}, check=False)
    ada.call("lab.order", {"lines": []}, wait=False)
    run = ada.call("slow.run", wait=False)
    assert get(f"{broker.http}/metrics", "wrong")[0] == 401

    eventually(lambda: Scraped(f"{broker.http}/metrics", token)("calls_in_flight") == 1)
    eventually(lambda: Scraped(f"{broker.http}/metrics", token)("ledger_unsealed_entries") == 0)
    value = Scraped(f"{broker.http}/metrics", token)
    assert value("calls_total", door="grpc", provider="lab", state="succeeded", reason="") == 3
    assert value("calls_total", provider="lab", state="failed", reason="TOOL_ERROR") == 1
    assert value("call_duration_seconds_count", provider="lab") == 4
    assert value("call_duration_seconds_bucket", provider="lab", le="30.0") == 4
    assert value("model_tokens_total", provider="llm", direction="input") == 10
    assert value("providers", provider="lab", state="ready") == value("providers", provider="lab") == 1
    wanted = {"calls_held": 1, "runs_open": 1, "conversations_open": 0, "mail_messages": 2, "mail_dead_letters": 1}
    assert {name: value(name) for name in wanted} == wanted
    assert value("strangers_refused_total") == 1
    assert "process_resident_memory_bytes" in value.text
    (tmp_path / "gate").touch()
    ada.wait(run.id)
    assert Scraped(f"{broker.http}/metrics", token)("calls_total", provider="slow", state="succeeded") == 1


@pytest.fixture(scope="module")
def broker(serve_for_module):
    return serve_for_module(LAB, store=None)


def test_a_scrape_takes_a_credential_with_the_right(broker):
    assert get(f"{broker.http}/metrics")[0] == 401
    status, said = get(f"{broker.http}/metrics", token_for(broker, "nosy", "lab.*"))
    assert (status, "admin.metrics" in json.loads(said)["message"]) == (403, True)


def test_no_name_that_a_caller_chooses_becomes_a_label(broker):
    def wares() -> str:
        return "none"

    token, eve = token_for(broker, "scraper", "admin.metrics"), broker.enrol("chosen-eve", "lab.*", "chosen-shop.*")
    with providing(broker.enrol("chosen-shop", "substrate.provide"), wares):
        eve.call("chosen-shop.wares")
        for number in range(20):
            eve.call(f"chosen{number}.tool", check=False)
            eve.call(f"lab.chosen{number}", check=False)
        value = Scraped(f"{broker.http}/metrics", token)
    assert "chosen" not in value.text
    assert value("calls_total", door="grpc", provider="(none)", state="refused") == 40
    assert value("calls_total", provider="(agent)") == value("providers", provider="(agent)") == 1


def test_providers_beyond_the_most_share_a_label():
    catalogue = SimpleNamespace(handle=lambda name: SimpleNamespace(kind="mcp"), is_registered=lambda kind: False)
    tally = Tally(SimpleNamespace(catalogue=catalogue))
    labels = {tally.label_of(f"server{number}") for number in range(2 * MOST_PROVIDERS)}
    assert (len(labels), "(other)" in labels, tally.label_of("server0")) == (MOST_PROVIDERS + 1, True, "server0")


@pytest.mark.anyio
async def test_a_scrape_reads_no_table_that_grows_with_history(tmp_path):
    steps = []

    async def explained(sql, *arguments):
        steps.extend(row[-1] for row in await host.store.fetch(f"EXPLAIN QUERY PLAN {sql}", *arguments))
        return await host.store.fetch(sql, *arguments)

    async with AsyncBroker({}, home=tmp_path) as embedded:
        host = embedded._assembly.host
        for feature in host.features:
            await feature.gauges(SimpleNamespace(fetch=explained))
    scanned = [step for step in steps if step.startswith("SCAN") and "_unfinished" not in step]
    assert scanned == ["SCAN mailboxes"]


def test_the_door_can_be_anonymous_on_a_listener_of_its_own_or_off(serve):
    own = serve(OPEN | {"doors": {"metrics": "127.0.0.1:0"}})
    assert Scraped(own.admin("status")["doors"]["metrics"])("store_up") == 1
    assert get(f"{own.http}/metrics")[0] == get(f"{serve({'doors': {'metrics': 'off'}}).http}/metrics")[0] == 404


def test_a_node_that_drains_is_alive_and_not_ready(serve, tmp_path):
    broker = serve(LAB)
    assert (get(f"{broker.http}/readyz"), grpc_health(broker)) == ((200, '{"status":"ok"}'), "SERVING")
    broker.client().call("lab.until", {"gate": str(tmp_path / "gate")}, wait=False)
    broker.process.send_signal(15)
    eventually(lambda: get(f"{broker.http}/readyz") == (503, '{"status":"stopping"}'))
    assert (get(f"{broker.http}/healthz")[0], grpc_health(broker)) == (200, "NOT_SERVING")
    (tmp_path / "gate").touch()
    assert broker.process.wait(PATIENCE) == 0


@pytest.mark.postgres
def test_a_node_without_its_store_is_alive_and_not_ready_until_that_is_back(serve):
    database = Postgres()
    try:
        broker = serve(OPEN, store=database.start().new_store())
        database.crash()
        eventually(lambda: grpc_health(broker) == "NOT_SERVING")
        assert (get(f"{broker.http}/healthz")[0], get(f"{broker.http}/readyz")[0]) == (200, 503)
        assert Scraped(f"{broker.http}/metrics")("store_up") == 0
        database.start()
        eventually(lambda: grpc_health(broker) == "SERVING")
        broker.stop()
    finally:
        database.close()
