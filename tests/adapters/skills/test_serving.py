"""Skills through a real broker: to the official MCP client in both eras, to the SDK and to the CLI."""

import json
import uuid
from base64 import b64decode
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import httpx2
import pytest
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

from substrate import Receipt, SubstrateError
from tests.adapters.skills.support import PNG, text_of, write
from tests.harness import PATIENCE

pytestmark = pytest.mark.anyio

MAIN = "skill://refund/SKILL.md"
READ = "team.resources/read:skill://refund/*"
RIGHTS = ("team.prompts/get:refund", READ)


@pytest.fixture(scope="module")
def broker(serve_for_module, tmp_path_factory):
    root = tmp_path_factory.mktemp("skills")
    write(root, "refund", {"assets/logo.png": PNG, "références/a b.md": "Thirty days.", ".env": "hidden"})
    write(root, "payroll", {"rates.csv": "1,2"})
    write(root, "broken", {"SKILL.md": "---\nname: broken\ndescription:\n---\n"})
    rule = {"name": "no-rates", "tools": ["team.resources/read:skill://payroll/rates.csv"], "then": "deny"}
    model = Path(__file__).with_name("reader.py")
    return serve_for_module({"skills": {"team": root}, "functions": {"model": model}, "rules": [rule]})


@pytest.fixture(params=["legacy", "auto"])
def mode(request):
    return request.param


def enrolled(broker, *rights):
    return broker.enrol(f"a-{uuid.uuid4().hex[:8]}", *rights)


@asynccontextmanager
async def connected(broker, mode, *rights, path="/mcp", **options):
    broker.enrol(name := f"a-{uuid.uuid4().hex[:8]}", *rights)
    headers = {"Authorization": f"Bearer {broker.admin('token_create', name=name)['token']}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=PATIENCE, trust_env=False) as http,
        Client(
            streamable_http_client(f"{broker.http}{path}?receipts=true", http_client=http), mode=mode, **options
        ) as client,
    ):
        assert (client.protocol_version < "2026") == (mode == "legacy")
        yield client


def receipted(broker, result):
    return Receipt.from_json(result.meta["substrate/receipt"]).verify(broker.did)["skill"]


def refusal(client, tool, **arguments):
    with pytest.raises(SubstrateError) as refused:
        client.call(tool, arguments).value  # noqa: B018
    return refused.value.reason


async def test_a_skill_is_listed_and_read_with_its_version_in_the_receipt(broker, mode):
    async with connected(broker, mode, *RIGHTS) as client:
        [listed] = (await client.list_prompts()).prompts
        resources = (await client.list_resources()).resources
        main, logo, policy = [await client.read_resource(resource.uri) for resource in resources]
        prompt = await client.get_prompt("team__refund", {"task": "Order 7"})
    assert (listed.name, listed.description) == ("team__refund", "How to do refund.")
    assert (main.contents[0].text, policy.contents[0].text) == (text_of("refund"), "Thirty days.")
    assert (b64decode(logo.contents[0].blob), logo.contents[0].mime_type) == (PNG, "image/png")
    instructions, files, task = [message.content.text for message in prompt.messages]
    assert (instructions, task) == ("Do it well.", "Order 7")
    assert "skill://refund/assets/logo.png" in files
    skill = listed.meta["substrate/skill"]
    assert [resource.meta["substrate/skill"] for resource in resources] == [skill] * 3
    assert [receipted(broker, result) for result in (main, logo, prompt)] == [skill] * 3


async def test_the_tools_show_what_the_same_rights_do(broker, mode):
    async with connected(broker, mode, READ) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["team__list", "team__read"]
        [skill] = (await client.call_tool("team__list")).structured_content["skills"]
        read = await client.call_tool("team__read", {"uri": skill["uri"], "version": skill["version"]})
        logo = await client.call_tool("team__read", {"uri": "skill://refund/assets/logo.png"})
        other = await client.call_tool("team__read", {"uri": "skill://payroll/SKILL.md"})
    assert (read.content[0].text, receipted(broker, read)["version"]) == (text_of("refund"), skill["version"])
    assert b64decode(logo.content[0].data) == PNG
    assert other.content[0].text.startswith("NOT_ALLOWED")


async def test_no_uri_or_name_leads_beyond_the_skill(broker, mode):
    async with connected(broker, mode, *RIGHTS, path="/mcp/team") as client:
        for path in ("../payroll/SKILL.md", "%2e%2e/payroll/SKILL.md", "assets/../SKILL.md", ".env", "/SKILL.md"):
            with pytest.raises(MCPError, match="There is no file"):
                await client.read_resource(f"skill://refund/{path}")
        with pytest.raises(MCPError, match="You may not"):
            await client.read_resource("skill://payroll/SKILL.md")
        with pytest.raises(MCPError, match="You may not"):
            await client.get_prompt("payroll")
        with pytest.raises(MCPError, match="takes only"):
            await client.get_prompt("refund", {"verison": "1"})


def test_a_right_to_the_tools_or_the_prompt_alone_shows_no_file(broker):
    client = enrolled(broker, "team.list", "team.read", "team.prompts/get")
    assert client.call("team.list").value == {"skills": []}
    assert refusal(client, "team.read", uri=MAIN) == "NOT_ALLOWED"
    assert len(client.call("team.prompts/get", {"name": "refund"}).value["messages"]) == 1
    assert refusal(enrolled(broker), "team.list") == "NOT_ALLOWED"


@pytest.mark.parametrize("tool", ["team.read", "team.resources/read"])
@pytest.mark.parametrize("path", ["rates.csv", "%72ates.csv", "rates.csv?version=1"])
def test_a_rule_on_a_resource_reaches_the_tool_too(broker, tool, path):
    assert refusal(enrolled(broker, "team.*"), tool, uri=f"skill://payroll/{path}") == "DENIED"


def test_rules_and_filters_on_a_skills_files_reach_its_prompt(serve, tmp_path):
    for name in ("denied", "judged", "filtered"):
        write(tmp_path / "skills", name, {"SKILL.md": text_of(name, "Write to boss@example.com.")})
    read = "team.resources/read"
    rules = [
        {"name": "by-pattern", "tools": f"{read}:skill://denied/*", "then": "deny"},
        {"name": "by-condition", "tools": read, "when": "args.uri.contains('judged')", "then": "deny"},
    ]
    filters = [{"name": "addresses", "tools": f"{read}:skill://filtered/*", "find": "email", "then": "redact"}]
    client = enrolled(serve({"skills": {"team": tmp_path / "skills"}, "rules": rules, "filters": filters}), "team.*")
    assert [refusal(client, "team.prompts/get", name=name) for name in ("denied", "judged")] == ["DENIED"] * 2
    for tool, arguments in (("prompts/get", {"name": "filtered"}), ("read", {"uri": "skill://filtered/SKILL.md"})):
        shown = str(client.call(f"team.{tool}", arguments).result)
        assert "Write to" in shown and "boss@example.com" not in shown


def test_a_grant_of_one_skill_lets_the_tool_read_that_and_no_other(broker):
    broker.enrol("lead", "team.*")
    intern = broker.enrol("intern", "team.resources/read:skill://other/*")
    grant = broker.run("grant", "create", "intern", "--as", "lead", "--allow", READ).stdout
    (broker.folder / "grant").write_text(grant)
    assert refusal(intern, "team.read", uri=MAIN) == "NOT_ALLOWED"
    broker.run("grant", "accept", "grant", "--as", "intern")
    assert intern.call("team.read", {"uri": MAIN}).result["content"][0]["text"] == text_of("refund")
    assert refusal(intern, "team.read", uri="skill://payroll/SKILL.md") == "NOT_ALLOWED"


@pytest.mark.parametrize(("uri", "seen"), [(MAIN, "Do it well."), ("skill://payroll/SKILL.md", "NOT_ALLOWED")])
def test_an_agent_loop_reads_skills_with_its_starters_rights(broker, uri, seen):
    client = enrolled(broker, READ, "model.chat", "admin.workflow_run")
    loop = {"model": "model.chat", "prompt": uri, "tools": ["team.*"]}
    workflow = {"workflow": "reading", "steps": {"ask": {"agent": loop}}}
    assert seen in str(client.call("admin.workflow_run", {"workflow": workflow}).value)


def test_a_workflows_step_needs_no_right_to_the_tool_either(broker):
    workflow = {"workflow": "reading", "steps": {"learn": {"call": "team.read", "with": {"uri": MAIN}}}}
    client = enrolled(broker, READ, "admin.workflow_run")
    assert "Do it well." in str(client.call("admin.workflow_run", {"workflow": workflow}).value)


async def test_a_change_is_served_and_announced_only_after_a_reload(serve, tmp_path, mode):
    write(tmp_path, "refund", {"policy.md": "Old."})
    broker, uri = serve({"skills": {"team": tmp_path}}), "skill://refund/policy.md"
    tell, heard = anyio.create_memory_object_stream(100)

    async def on_message(message):
        tell.send_nowait(getattr(message, "method", None))

    async with tell, heard, connected(broker, mode, *RIGHTS, message_handler=on_message) as client:
        old = receipted(broker, await client.read_resource(MAIN))["version"]
        write(tmp_path, "refund", {"policy.md": "New."})
        assert (await client.read_resource(f"{uri}?version={old}")).contents[0].text == "Old."
        with anyio.fail_after(PATIENCE):
            if mode == "legacy":
                broker.run("reload")
                while await heard.receive() != "notifications/prompts/list_changed":
                    pass
            else:
                async with client.listen(prompts_list_changed=True) as changes:
                    broker.run("reload")
                    await anext(changes)
        assert (await client.read_resource(uri)).contents[0].text == "New."
        with pytest.raises(MCPError, match=f"is now at version .*, not {old}"):
            await client.read_resource(f"{MAIN}?version={old}")
        with pytest.raises(MCPError, match="is now at version"):
            await client.get_prompt("team__refund", {"version": old})


def test_the_cli_reads_a_skill_and_names_a_broken_one(broker):
    broker.enrol("reader", READ)
    assert "Do it well." in broker.run("call", "team.read", json.dumps({"uri": MAIN}), "--as", "reader").stdout
    assert json.loads(broker.run("call", "team.list", "--as", "reader").stdout)["skills"][0]["name"] == "refund"
    fault = "broken/SKILL.md:3: description: this is empty"
    assert fault in broker.provider("team")["cause"]
    assert broker.provider("team")["state"] == "ready"
    assert fault in broker.run("status").stdout
    assert fault in broker.run("reload").stderr
    assert fault in broker.run("config", "check", broker.config, status=2).stderr


def test_a_missing_folder_fails_its_provider_until_it_is_there(serve, tmp_path):
    broker = serve({"skills": {"team": tmp_path / "later"}})
    client = enrolled(broker, "team.*")
    assert "No such file" in broker.provider("team")["cause"]
    assert refusal(client, "team.list") == "PROVIDER_UNAVAILABLE"
    write(tmp_path / "later", "refund")
    broker.admin("reload")
    assert len(client.call("team.list").value["skills"]) == 1
