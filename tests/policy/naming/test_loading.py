"""A name that can never match keeps a config from loading. One that may match later is only reported."""

import json
import sys

import pytest

import substrate
from tests.policy.naming.support import HERE, TILL, Shop, fate, rule, screen, unmatched

pytestmark = pytest.mark.slow

JOB = {"workflow": "deliver", "input": {"properties": {"item": {}}}, "steps": {"one": {"call": "shop.stock"}}}
MODEL = {"url": "http://127.0.0.1:1/v1", "model": "small"}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    (folder / "deliver.json").write_text(json.dumps(JOB))
    servers = {
        "shop": Shop(folder).entry | {"exclude_tools": ["relist"]},
        "off": Shop(folder, name="off").entry | {"disabled": True},
    }
    people = {"agents": {"alice": {"groups": "finance"}}, "groups": {"contractors": {}}}
    return TILL | people | {"mcpServers": servers, "models": {"local": MODEL}, "workflows": [folder / "deliver.json"]}


@pytest.fixture(scope="module")
def broker(serve_for_module, base):
    broker = serve_for_module(base)
    broker.admin("status", wait=True)
    return broker


@pytest.fixture(scope="module")
def operator(broker):
    return broker.client()


def judged_by(tool):
    return {"filters": [{"name": "judged", "tools": "shop.pay", "judge": {"tool": tool, "as": "alice"}}]}


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (rule("shop.pays"), "rules[0].tools: shop.pays matches no tool. Did you mean shop.pay?"),
        (rule("shp.*"), "there is no provider called shp. Did you mean shop.*?"),
        (rule("Shop.pay"), "Did you mean shop.pay?"),
        (rule(["shop.stock", "shop.deleteFile"]), "rules[0].tools[1]: shop.deleteFile matches no tool"),
        (rule("shop.delte_*"), "Did you mean shop.delete_file?"),
        (rule("shop.launch"), "shop has delete_file, pay, stock."),
        (rule("shop.pays", mode="observe"), "Did you mean shop.pay?"),
        (rule("till.refnud"), "Did you mean till.refund?"),
        (rule("t*.refnud"), "Did you mean till.refund?"),
        (rule("local.asks"), "Did you mean local.ask?"),
        (rule("deliver.start"), "deliver has run."),
        (rule("admin.agent_ad"), "Did you mean admin.agent_add?"),
        (rule("substrate.sned:alice"), "Did you mean substrate.send?"),
        (rule("shop.resources/read:file:///*"), "shop.resources/read matches no tool"),
        (rule("shop.pay:alice"), "calls of shop.pay have no object"),
        (rule("admin.approve:shop.pays"), "Did you mean shop.pay?"),
        (rule("substrate.conversation_open:reveiw"), "matches no protocol. Did you mean review?"),
        (rule("shop.*", "call.tool == 'shop.pays'"), "rules[0].when: shop.pays matches no tool"),
        (rule("shop.*", "call.tool in ['shop.stock', 'pay']"), "pay matches no tool"),
        (rule("*", "call.signed || call.tool.startsWith('shp.')"), "Did you mean shop.*?"),
        (rule("shop.*", "!call.signed && call.door == 'mpc'"), "mpc matches no door. Did you mean mcp?"),
        (rule("shop.pay", "has(args.recursve) && args.recursve"), "Did you mean args.recursive?"),
        (rule("till.pay", "args.card.contry == 'FR'"), "Did you mean args.card.country?"),
        (rule("till.*", "has(args.force)"), "no tool that this rule reaches is known to take args.force"),
        (rule("local.*", "has(args.promt)"), "Did you mean args.prompt?"),
        ({"opa": {"url": "http://127.0.0.1:1/v1/data/x", "tools": "shop.pays"}}, "opa.tools: shop.pays"),
        ({"costs": {"shop.pays": 1}}, "Did you mean shop.pay?"),
        ({"limits": [{"tools": "shp.*", "rate": "1/s"}]}, "limits[0].tools: shp.*"),
        (screen("shop.pays"), "filters[0].tools: shop.pays"),
        (judged_by("till.pays"), "filters[0].judge.tool: till.pays"),
        ({"resilience": [{"tools": "shop.pays", "timeout": "1s"}]}, "resilience[0].tools: shop.pays"),
        ({"resilience": [{"tools": "shop.pay", "fallback": "till.pays"}]}, "resilience[0].fallback: till.pays"),
        ({"checked_results": "shop.pays"}, "checked_results: shop.pays"),
        ({"checked_results": "shop.pay:x"}, "this setting goes by the whole tool"),
        ({"doors": {"mpc": "off"}}, "doors.mpc: mpc matches no door. Did you mean mcp?"),
        (rule("till.pay") | {"functions": {"cash": HERE / "till.py"}}, "till is no longer in the config"),
    ],
)
def test_a_reload_refuses_a_name_that_cannot_match_and_keeps_the_old_config(broker, operator, base, change, said):
    before = operator.call("admin.status").value
    broker.configure(base | change)
    error = operator.call("admin.reload", check=False).error
    assert (error.reason, said in error.message, f"{broker.config}:" in error.message) == ("BAD_CONFIG", True, True)
    after = operator.call("admin.status").value
    assert (after["config_hash"], after["providers"]) == (before["config_hash"], before["providers"])


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (rule("shop.pay", then="hold", approvers="finanse"), "matches no group or agent yet. Did you mean finance?"),
        (rule("shop.pay", "agent.name == 'alcie'"), "alcie matches no agent yet. Did you mean alice?"),
        (rule("shop.pay", "'contracters' in agent.groups"), "Did you mean contractors?"),
        (rule("substrate.send:alcie"), "Did you mean alice?"),
        (rule("admin.provider_disable:shp"), "shp matches no provider yet. Did you mean shop?"),
        (rule("carrier.parcels.*"), "there is no provider or agent called carrier yet"),
        (rule("shop2.*"), "there is no provider or agent called shop2 yet"),
        (rule("alice.*"), "the agent alice offers none now"),
        (rule("t*.drop_*"), "t*.drop_* matches no tool."),
        (rule("shop.pay", "has(args.note)"), "is known to take args.note"),
        (rule(["shop.pay", "off.*"], "has(args.amounts)"), "Did you mean args.amount?"),
        ({"limits": [{"agents": "bot-*", "rate": "100/s"}]}, "limits[0].agents: bot-* matches no agent yet"),
        ({"limits": [{"groups": "finanse", "rate": "100/s"}]}, "Did you mean finance?"),
        (screen("shop.*", agents="alcie"), "filters[0].agents: alcie"),
        (screen("shop.*", groups="finanse"), "filters[0].groups: finanse"),
        ({"conversations": {"referee": "alcie"}}, "conversations.referee: alcie"),
        ({"agents": {"alice": {"groups": "contracters"}}}, "agents.alice.groups: no right, rule or limit is for"),
        ({"unpinned": "shop.pays"}, "unpinned: shop.pays matches no tool"),
    ],
)
def test_a_name_that_may_match_later_is_reported_and_hinders_nothing(broker, operator, base, change, said):
    broker.configure(base | change)
    (warning,) = operator.call("admin.reload").value["warnings"]
    assert said in warning
    (name,) = operator.call("admin.status").value["unmatched"]
    assert (name["message"], name["fatal"], name["withheld"]) == (warning, False, [])


@pytest.mark.parametrize(
    "change",
    [
        rule(
            ["*", "admin.*", "shop.p*", "*.refund", "deliver.run", "local.chat", "substrate.memory_*:team/*"], "false"
        ),
        rule(["off.anything", "off.pays", "*.only_where_it_is_off"]),
        rule("shop.relist"),
        rule(["substrate.send:alice", "admin.approve:shop.*", "admin.agent_add:newcomer", "*:anything"]),
        rule("*", "has(args.card) && has(args.card.country) && args.card.country == 'FR'"),
        rule("shop.pay", "agent.name == 'alice' && 'finance' in agent.groups && call.door in ['mcp', 'grpc']"),
        rule("shop.pay", "args.amount == \"(call.tool == 'shop.pays')\" || call.tool == 'shop.' + 'pay'"),
        rule("admin.*", "call.tool.endsWith('_revoke')"),
        rule("shop.pay", then="hold", approvers=["finance", "contractors", "operator"]),
        {"limits": [{"agents": "a*", "groups": "finance", "rate": "100/s"}], "doors": {}},
    ],
)
def test_a_correct_config_loads_without_a_word(broker, operator, base, change):
    broker.configure(base | change)
    assert operator.call("admin.reload").value["warnings"] == []


def test_every_fault_is_told_at_once(broker, base):
    broker.configure(base | rule("shop.pays") | {"costs": {"till.refunds": 1}})
    said = broker.run("reload", status=2).stderr
    assert "Did you mean shop.pay?" in said and "Did you mean till.refund?" in said


def test_a_name_stops_being_reported_when_its_agent_comes(broker, base):
    broker.configure(base | {"limits": [{"agents": "newcomer", "groups": "newcomers", "rate": "100/s"}]})
    broker.admin("reload")
    assert unmatched(broker) == {"newcomer": [], "newcomers": []}
    broker.enrol("newcomer", groups=["newcomers"])
    assert unmatched(broker) == {}


def test_new_functions_run_their_file_once_and_only_serve_if_the_config_loads(broker, operator, base, tmp_path):
    source = f"open({str(tmp_path / 'loads')!r}, 'a').write('x')\n" + (HERE / "till.py").read_text()
    (tmp_path / "till.py").write_text(source.replace("def refund", "def repay"))
    changed = base | {"functions": {"till": tmp_path / "till.py"}}
    broker.configure(changed | rule("till.refund"))
    assert "till.refund matches no tool" in operator.call("admin.reload", check=False).error.message
    assert fate(operator, "till.refund", amount=1) == "succeeded"
    broker.configure(changed | rule("till.repay"))
    operator.call("admin.reload")
    assert (fate(operator, "till.repay", amount=1), fate(operator, "till.pay", amount=1)) == ("DENIED", "succeeded")
    assert (tmp_path / "loads").read_text() == "xx"


@pytest.mark.parametrize("pattern", ["till.pays", "til.*", "shp.*", "local.asks", "admin.agent_ad", "deliver.runs"])
def test_a_broker_does_not_start_on_such_a_name(base, tmp_path, pattern):
    with pytest.raises(substrate.SubstrateError, match="Did you mean") as refused:
        substrate.Broker(base | rule(pattern), home=tmp_path).__enter__()
    assert refused.value.reason == "BAD_CONFIG" and pattern in refused.value.message


def test_check_and_doctor_find_them_with_no_broker_and_start_nothing(serve, base, tmp_path):
    marking = {"command": sys.executable, "args": ["-c", f"open({str(tmp_path / 'started')!r}, 'w')"]}
    limits = [{"agents": "alcie", "tools": ["local.asks", "admin.agent_ad"], "rate": "1/s"}]
    broker = serve(base | rule("shp.*") | {"mcpServers": {"shop": marking}, "limits": limits}, start=False)
    said = broker.run("config", "check", broker.config, status=2).stderr
    findings = broker.json("doctor", broker.config, status=1)["findings"]
    levels = {one["message"]: one["level"] for one in findings if one["check"] == "names"}
    for meant, level in {
        "shop.*": "broken",
        "local.ask": "broken",
        "admin.agent_add": "broken",
        "alice": "warning",
    }.items():
        assert f"Did you mean {meant}?" in said
        assert [levels[message] for message in levels if f"Did you mean {meant}?" in message] == [level]
    assert not broker.home.exists() and not (tmp_path / "started").exists()


def test_check_knows_the_agents_of_the_store(serve, new_store):
    broker = serve(TILL, store=new_store())
    broker.enrol("tills")
    broker.configure(TILL | rule("tills.*"))
    said = broker.run("config", "check", broker.config).stderr
    assert "warning" in said and "the agent tills offers none now" in said
