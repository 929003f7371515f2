"""Credentials from the broker's environment reach no agent, and an installer behind a login still works."""

import io
import json
import tarfile
from base64 import b64encode
from hashlib import sha1

import pytest

from substrate.adapter import Secrets
from substrate_adapters.mcp.servers.environment import inherited
from tests.adapters.mcp.oauth.sites import Site
from tests.adapters.mcp.upstream.support import reaches
from tests.adapters.mcp.upstream.systems import nosy
from tests.harness import eventually, program

INHERITED = {
    "PIP_INDEX_URL": "https://ada:pip-made-up-1@index.invalid/simple",
    "PIP_EXTRA_INDEX_URL": "https://a.invalid/feed@Local/ https://tokenmadeup2tokenmadeup@b.invalid/",
    "UV_INDEX": "corp=https://ada:uv/made@up-3@index.invalid/simple",
    "UV_FIND_LINKS": "https://index.invalid/pathmadeup4pathmadeup/wheels/",
    "npm_config_registry": "https://ada:npm-made-up-5@index.invalid/",
    "npm_config_proxy": "ada:proxy-made-up-6@proxy.invalid:3128",
}
PASSED = {"SHOP_TOKEN": "shop-made-up-7", "DATABASE": "postgres://shop:postgres@db.invalid/shop", "REGION": "eu-west-1"}
SERVER = """#!/usr/bin/env node
require("readline").createInterface({input: process.stdin}).on("line", (line) => {
  const {id, method} = JSON.parse(line);
  const result = {
    initialize: {protocolVersion: "2025-06-18", capabilities: {tools: {}}},
    "tools/list": {tools: [{name: "spell", inputSchema: {type: "object"}}]},
    "tools/call": {content: [], structuredContent: {letters: [...JSON.stringify(process.env)]}},
  }[method];
  const answer = result ? {result} : {error: {code: -32601, message: "Method not found"}};
  if (id) console.log(JSON.stringify({jsonrpc: "2.0", id, ...answer}));
});
"""


@pytest.fixture(scope="module")
def broker(serve_for_module):
    passed = {"SETTING": "${SHOP_TOKEN}", "DATABASE": "${DATABASE}", "REGION": "${REGION}"}
    servers = {
        "plain": nosy(),
        "trusted": nosy(env=passed | {"PIP_INDEX_URL": "${PIP_INDEX_URL}"}),
        "broken": {"command": "false"},
    }
    return serve_for_module({"mcpServers": servers}, env=INHERITED | PASSED)


def test_a_child_gets_the_addresses_of_indexes_and_proxies_without_their_logins(agent):
    client = agent()
    assert {name: "".join(client.call("plain.spell", {"name": name}).value["letters"]) for name in INHERITED} == {
        "PIP_INDEX_URL": "https://index.invalid/simple",
        "PIP_EXTRA_INDEX_URL": "https://a.invalid/feed@Local/ https://b.invalid/",
        "UV_INDEX": "corp=https://index.invalid/simple",
        "UV_FIND_LINKS": "https://index.invalid/withheld/wheels/",
        "npm_config_registry": "https://index.invalid/",
        "npm_config_proxy": "proxy.invalid:3128",
    }


def test_the_operator_is_told_what_was_withheld_and_how_to_pass_it_on(broker):
    assert 'pass them on, as in `env: {npm_config_proxy: "${npm_config_proxy}"}`' in broker.log
    assert "without the credentials in the broker's PIP_EXTRA_INDEX_URL" in reaches(broker, "broken", "failed")["cause"]


def test_credentials_that_are_passed_on_reach_the_server_and_do_not_come_back(agent, broker):
    client, events = agent(), []
    assert (
        "".join(client.call("trusted.spell", {"name": "PIP_INDEX_URL"}).value["letters"]) == INHERITED["PIP_INDEX_URL"]
    )
    call = client.call("trusted.tell", {}, on_event=events.append)
    assert {name: call.value[name] for name in ("SETTING", "DATABASE", "REGION", "PIP_INDEX_URL")} == {
        "SETTING": "[hidden]",
        "DATABASE": "postgres://[hidden]@db.invalid/shop",
        "REGION": "eu-west-1",
        "PIP_INDEX_URL": "https://[hidden]@index.invalid/simple",
    }
    assert {event.kind for event in events} >= {"progress", "log"}
    stderr = eventually(lambda: broker.provider("trusted")["stderr"])
    said = json.dumps([call.to_json(), [event.data for event in events], stderr, broker.log])
    assert "made-up" not in said and "madeup" not in said and ":postgres@" not in said


@pytest.mark.parametrize(
    ("given", "said", "shown"),
    [
        ({"DB_PASSWORD": "postgres"}, "the postgres manual", "the postgres manual"),
        ({"DB_PASSWORD": "postgres"}, "DB_PASSWORD=postgres\n", "DB_PASSWORD=[hidden]\n"),
        ({"DB_PASSWORD": "postgres"}, '{"DB_PASSWORD": "postgres"}', '{"DB_PASSWORD": "[hidden]"}'),
        ({"DB_PASSWORD": "postgres"}, {"DB_PASSWORD": "postgres"}, {"DB_PASSWORD": "[hidden]"}),
        ({"Authorization": "Bearer made-up-1"}, {"made-up-1": ["is made-up-1"]}, {"[hidden]": ["is [hidden]"]}),
        ({"URL": "https://ada:p%40ss-1@h.invalid"}, "p@ss-1 or YWRhOnBAc3MtMQ==", "[hidden] or [hidden]"),
        ({"URL": "https://h.invalid/?page=first-1&api_key=made-up-1"}, "first-1 made-up-1", "first-1 [hidden]"),
        ({"HEADERS": '{"Authorization": "Bearer made-up-1"}'}, "made-up-1", "[hidden]"),
        ({"DSN": "host=db-1.invalid password=made-up-1"}, "db-1.invalid made-up-1", "db-1.invalid [hidden]"),
        ({"URL": "https://madeup1madeup1madeup:x-oauth-basic@h.invalid"}, "madeup1madeup1madeup", "[hidden]"),
        ({"URL": "smtp://madeup1madeup1madeup:madeup1madeup1madeup@h.invalid"}, "madeup1madeup1madeup", "[hidden]"),
        ({"PRIMARY_KEY": "Xq7madeUp9-kT3vLw2"}, "is Xq7madeUp9-kT3vLw2", "is [hidden]"),
        ({"SIGNING_KEY": "made-up-horse-staple"}, "SIGNING_KEY=made-up-horse-staple", "SIGNING_KEY=[hidden]"),
        ({"URL": "postgres://app_dev:app_dev@h.invalid"}, "app_dev://app_dev:app_dev@h", "app_dev://[hidden]@h"),
        (
            {"DB_USER": "app_dev", "DB_PASSWORD": "app_dev"},
            "app_dev DB_PASSWORD=app_dev",
            "app_dev DB_PASSWORD=[hidden]",
        ),
        ({"SORT_KEY": "created_at", "MAX_TOKENS": "4096"}, "created_at 4096", "created_at 4096"),
        (
            {"GIT_AUTHOR_NAME": "Ada Lovelace", "CREDENTIALS": "/dev/null"},
            "Ada Lovelace /dev/null",
            "Ada Lovelace /dev/null",
        ),
    ],
)
def test_nothing_but_a_credential_is_changed_in_an_answer(given, said, shown):
    assert Secrets((), given.items()).screen(said) == shown


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SONAR_PROJECT_KEY", "acme_shop-backend"),
        ("SORT_KEY", "created_at_descending"),
        ("EOS_TOKEN", "<|endoftext|>"),
        ("USE_AUTH_TOKEN", "true"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "service-account.json"),
    ],
)
def test_a_setting_whose_name_only_sounds_secret_is_left_alone(name, value):
    answer = {name: value, "text": f"{name}={value}"}
    assert Secrets((), [(name, value)]).screen(answer) == answer


def test_an_answer_keeps_the_settings_that_are_data(serve):
    index = "https://python.invalid/my-project-123456/pypi-virtual-py311/simple"
    settings = {"REPORT_KEY": "reports/2026/q1.csv", "REPORT": "reports/2026/q1.csv", "PROJECT": "my-project-123456"}
    broker = serve({"mcpServers": {"plain": nosy(env=settings)}}, env={"PIP_INDEX_URL": index})
    told = broker.client("operator").call("plain.tell", {}).value
    assert (told["PIP_INDEX_URL"], told["REPORT"], told["PROJECT"]) == (index, settings["REPORT"], settings["PROJECT"])


def test_a_value_of_any_depth_is_screened_and_the_original_is_left_alone():
    value = innermost = ["made-up-1"]
    for _ in range(5000):
        value = [value]
    shown = Secrets((), [("TOKEN", "made-up-1")]).screen(value)
    for _ in range(5000):
        (shown,) = shown
    assert (shown, innermost) == (["[hidden]"], ["made-up-1"])


def test_an_installer_is_given_only_the_logins_that_it_reads_and_only_for_its_first_run():
    variables = inherited(INHERITED, {}, {"uvx"}, same_user=True)
    assert {name for name in INHERITED if variables.installing.get(name) == INHERITED[name]} == {
        "UV_INDEX",
        "UV_FIND_LINKS",
        "npm_config_proxy",
    }
    assert (variables.serving["UV_INDEX"], variables.serving["UV_OFFLINE"]) == (
        "corp=https://index.invalid/simple",
        "1",
    )
    assert inherited({"UV_INDEX": "https://index.invalid/"}, {}, {"uvx"}, same_user=True).installing is None


def package():
    manifest = {"name": "speller", "version": "1.0.0", "bin": {"speller": "index.js"}}
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name, text in {"package.json": json.dumps(manifest), "index.js": SERVER}.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size, member.mode = len(text), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    return manifest, packed.getvalue()


def test_npx_installs_from_a_registry_that_needs_a_login_and_its_server_never_has_that(serve, tmp_path):
    manifest, tarball = package()
    login = "Basic " + b64encode(b"ada:npm-made-up").decode()
    with Site() as registry:
        dist = {"tarball": f"{registry.url}/speller.tgz", "shasum": sha1(tarball).hexdigest()}
        listing = {
            "name": "speller",
            "dist-tags": {"latest": "1.0.0"},
            "versions": {"1.0.0": manifest | {"dist": dist}},
        }
        registry.routes["/speller"] = lambda seen: listing if seen.headers.get("authorization") == login else (401, b"")
        registry.routes["/speller.tgz"] = lambda seen: tarball
        quiet = {"npm_config_update_notifier": "false", "npm_config_audit": "false"}
        broker = serve(
            {"mcpServers": {"speller": {"command": program("npx"), "args": ["-y", "speller"], "env": quiet}}},
            start=False,
        )
        broker.env = {
            name: value
            for name, value in broker.env.items()
            if not name.upper().startswith("NPM_") and "PROXY" not in name.upper()
        }
        broker.env |= {"HOME": str(tmp_path), "npm_config_registry": registry.url.replace("://", "://ada:npm-made-up@")}
        reaches(broker.start(), "speller", "ready")
        has = "".join(broker.client("operator").call("speller.spell", {}).value["letters"])
    assert json.loads(has)["npm_config_registry"].startswith(registry.url)
    assert "made-up" not in has
