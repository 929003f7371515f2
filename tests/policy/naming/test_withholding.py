"""A slip that shows only once a provider has listed its tools withholds those that it nearly names."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import substrate
from tests.adapters.mcp.upstream.support import tool_names
from tests.features.connected.support import providing
from tests.harness import PATIENCE, eventually, program
from tests.policy.naming.support import USUAL, Shop, fate, rule, screen, unmatched


@pytest.fixture
def embedded(tmp_path):
    return lambda config: substrate.Broker(config, home=tmp_path / "home")


def test_the_tool_is_withheld_from_its_first_listing_until_the_name_is_mended(serve, new_store, tmp_path):
    shop = Shop(tmp_path, tools=None)
    broker = serve(shop.config(**rule("shop.pays")), store=new_store())
    intern = broker.enrol("intern", "shop.*")
    with ThreadPoolExecutor() as pool:
        early = [pool.submit(intern.call, "shop.pay", check=False) for _ in range(4)]
        assert broker.provider("shop")["state"] == "starting"
        shop.offer(USUAL)
        refusals = [call.result(PATIENCE) for call in early]
    assert {(call.state, call.error.reason) for call in refusals} == {("refused", "BAD_CONFIG")}
    assert "shop.pays" in refusals[0].error.message and "substrate status" in refusals[0].error.message
    assert tool_names(intern) == {"shop.delete_file", "shop.stock", "shop.relist"}
    assert (fate(intern, "shop.stock"), shop.calls) == ("succeeded", ["stock"])

    said = "shop.pays matches no tool. Did you mean shop.pay?"
    assert f"{said} Withheld until this is mended: shop.pay." in broker.run("status").stdout
    (finding,) = [one for one in broker.json("doctor", status=1)["findings"] if one["level"] == "broken"]
    assert finding["check"] == "names" and said in finding["message"]
    assert said in broker.client().call("admin.reload", check=False).error.message
    assert broker.log.count(f"{said} Withheld") == 1

    broker.configure(shop.config(**rule("shop.pay", "args.amount > 5")))
    assert broker.admin("reload")["warnings"] == []
    assert (fate(intern, "shop.pay", amount=9), fate(intern, "shop.pay", amount=1)) == ("DENIED", "succeeded")
    assert "shop.pay" in tool_names(intern) and unmatched(broker) == {}


@pytest.mark.parametrize(
    ("settings", "entry", "withheld"),
    [
        ({"costs": {"shop.pays": 1}}, {}, "pay"),
        ({"limits": [{"tools": "*.delte_*", "rate": "1/s"}]}, {}, "delete_file"),
        (screen("shop.delete"), {}, "delete_file"),
        (rule("shop.pay:bob"), {}, "pay"),
        (rule("shop.*", "has(args.recursve) && args.recursve"), {}, "pay"),
        ({}, {"exclude_tools": ["deletefile"]}, "delete_file"),
        ({}, {"exclude_tools": ["delete_*"]}, "delete_file"),
        (rule("shop.pays", mode="observe"), {}, None),
        (rule(["shop.pay", "shop.pays"], "false"), {}, None),
        (rule("shop.launch"), {}, None),
        (rule("*.pya*"), {}, "pay"),
        (rule("*.say*"), {}, None),
        (rule("*.stop*"), {}, None),
    ],
)
def test_every_kind_of_guard_withholds_just_what_it_nearly_names(embedded, tmp_path, settings, entry, withheld):
    shop = Shop(tmp_path)
    with embedded(settings | {"mcpServers": {"shop": shop.entry | entry}}) as broker:
        operator = broker.client("operator")
        fates = {tool: fate(operator, f"shop.{tool}") for tool in ("pay", "delete_file", "stock")}
        (name,) = operator.call("admin.status").value["unmatched"]
    assert fates == {tool: "BAD_CONFIG" if tool == withheld else "succeeded" for tool in fates}
    assert name["withheld"] == ([f"shop.{withheld}"] if withheld else []) and withheld not in shop.calls


def test_a_rule_on_any_tools_url_leaves_resources_alone(embedded):
    clock = {"command": program("mcp-server-time")}
    with embedded({"mcpServers": {"clock": clock}} | rule("*", "has(args.url)")) as broker:
        operator = broker.client("operator")
        (name,) = operator.call("admin.status", {"wait": True}).value["unmatched"]
        assert (name["name"], name["fatal"], name["withheld"]) == ("args.url", False, [])
        assert fate(operator, "clock.resources/read", uri="clock://now") == "PROVIDER_ERROR"


def test_a_server_that_renames_a_tool_does_not_get_it_past_its_rule(embedded, tmp_path):
    shop = Shop(tmp_path)
    with embedded(shop.config(**rule("shop.pay"))) as broker:
        operator = broker.client("operator")
        assert fate(operator, "shop.pay") == "DENIED"
        shop.offer({"pay_v2": [], "relist": []})
        operator.call("admin.provider_restart", {"name": "shop"})
        assert fate(operator, "shop.pay_v2") == "BAD_CONFIG"
        shop.offer({"pay": [], "pay_v2": [], "relist": []})
        operator.call("shop.relist")
        eventually(lambda: "shop.pay_v2" in tool_names(operator))


def test_a_tool_that_a_server_has_dropped_blocks_no_reload(embedded, tmp_path):
    with embedded(Shop(tmp_path).config(**rule("shop.launch"))) as broker:
        operator = broker.client("operator")
        operator.call("admin.status", {"wait": True})
        (warning,) = operator.call("admin.reload").value["warnings"]
    assert "shop.launch matches no tool" in warning


def test_a_reload_reports_the_slips_of_a_server_that_it_starts(embedded, tmp_path):
    config = {}
    with embedded(config) as broker:
        config |= Shop(tmp_path).config(**rule("shop.pays"))
        (warning,) = broker.client("operator").call("admin.reload").value["warnings"]
    assert warning.endswith("Did you mean shop.pay? Withheld until this is mended: shop.pay.")


def test_a_call_waits_for_the_server_that_makes_a_pattern_match(embedded, tmp_path):
    shop, bank = Shop(tmp_path), Shop(tmp_path, tools=None, name="bank")
    with embedded({"mcpServers": {"shop": shop.entry, "bank": bank.entry}} | rule("*.pays")) as broker:
        operator = broker.client("operator")
        operator.call("shop.stock")
        with ThreadPoolExecutor() as pool:
            paying = pool.submit(fate, operator, "shop.pay")
            eventually(lambda: operator.call("admin.status").value["unmatched"])
            bank.offer({"pays": []})
            assert (paying.result(PATIENCE), fate(operator, "bank.pays")) == ("succeeded", "DENIED")


def test_a_held_call_is_not_released_past_a_slip(serve, new_store, tmp_path):
    shop = Shop(tmp_path)
    held = rule("shop.pay", then="hold")
    broker = serve(shop.config(**held), store=new_store())
    call = broker.enrol("intern", "shop.*").call("shop.pay", wait=False)
    broker.stop()
    broker.configure(shop.config(**held, costs={"shop.pays": 5}))
    broker.start().admin("approve", id=call.id)
    ended = broker.client("intern").wait(call.id, check=False)
    assert (ended.state, ended.error.reason, shop.calls) == ("refused", "BAD_CONFIG", [])


def test_a_connected_agent_comes_later_and_is_judged_by_what_it_offers(serve):
    @substrate.tool
    def book() -> str:
        return "booked"

    @substrate.tool
    def track() -> str:
        return "on its way"

    broker = serve(rule("helper.books"))
    assert unmatched(broker) == {"helper.books": []}
    with providing(broker.enrol("helper", "substrate.provide"), book, track):
        operator = broker.client()
        assert (fate(operator, "helper.book"), fate(operator, "helper.track")) == ("BAD_CONFIG", "succeeded")
        broker.configure(rule("helpr.*"))
        assert "Did you mean helper.*?" in broker.admin("reload")["warnings"][0]
        assert unmatched(broker) == {"helpr.*": ["helper.book", "helper.track"]}


def test_a_slip_that_an_older_version_stored_keeps_no_home_from_opening(serve, new_store, tmp_path):
    shop = Shop(tmp_path)
    broker = serve(shop.config(), store=new_store())
    broker.stop()
    broker.sql("UPDATE policy SET config_hash = 'older', content = $1", json.dumps(rule("shp.*")).encode())
    assert (fate(broker.start().client(), "shop.pay"), unmatched(broker)) == ("succeeded", {})


def test_a_slip_that_another_node_loaded_holds_for_the_very_next_call(serve, postgres, tmp_path):
    broker = serve(Shop(tmp_path).config(), store=postgres.new_store())
    operator = broker.client()
    assert fate(operator, "shop.pay") == "succeeded"
    # As a node of any version would, whose signal is lost.
    broker.sql("UPDATE policy SET config_hash = 'other', content = $1", json.dumps(rule("shp.*")).encode())
    broker.sql("UPDATE revisions SET number = number + 1 WHERE name = 'policy'")
    assert fate(operator, "shop.pay") == "BAD_CONFIG"
    (name,) = broker.admin("status")["unmatched"]
    assert name["message"].startswith("In the config that another node loaded, rules[0].tools: shp.*")
