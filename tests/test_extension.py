"""examples/extension, found as an installed package is: through the entry points of its pyproject.toml."""

import ast
import os
import re
import tomllib
from importlib import import_module

import pytest

from substrate import CallError
from tests.harness import ROOT

EXTENSION = ROOT / "examples" / "extension"
MILE = {"amount": 5280, "from": "ft", "to": "km"}


@pytest.fixture(scope="module")
def broker(serve_for_module, tmp_path_factory):
    project, site = (
        tomllib.loads((EXTENSION / "pyproject.toml").read_text())["project"],
        tmp_path_factory.mktemp("site"),
    )
    about = site / "acme_substrate_extension-1.0.dist-info"
    about.mkdir()
    (about / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    with (about / "entry_points.txt").open("w") as file:
        for group, entries in project["entry-points"].items():
            print(f"[{group}]", *(f"{name} = {target}" for name, target in entries.items()), sep="\n", file=file)
    config = (EXTENSION / "substrate.yaml").read_text().replace("units:\n", "units:\n  mass: {g: 1, kg: 1000}\n")
    config += "agents: {intern: {allow: length.*}}\n"
    config += "rules: [{name: ask, tools: length.*, when: agent.name == 'intern', then: hold}]\n"
    return serve_for_module(config, env={"PYTHONPATH": os.pathsep.join(map(str, (site, EXTENSION)))})


def refusal(client, tool, arguments):
    with pytest.raises(CallError) as raised:
        client.call(tool, arguments)
    assert raised.value.call.state == "refused"
    return raised.value


def test_it_imports_nothing_of_ours_but_the_adapter_module():
    nodes = [node for file in EXTENSION.rglob("*.py") for node in ast.walk(ast.parse(file.read_text()))]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {name.name for node in nodes if isinstance(node, ast.Import) for name in node.names}
    assert {module for module in modules if module.startswith("substrate")} == {"substrate.adapter"}


def test_its_provider_is_called_like_any_other(broker):
    operator = broker.client()
    call = operator.call("length.convert", MILE)
    assert call.value == {"amount": pytest.approx(1.609344)}
    assert call.receipt.verify(broker.did)["tool"] == "length.convert"
    assert refusal(operator, "length.convert", MILE | {"to": "parsec"}).reason == "BAD_ARGUMENTS"
    assert broker.provider("length")["kind"] == "units"


def test_its_check_refuses_what_its_section_names_until_its_tool_says_otherwise(broker):
    operator, intern = broker.client(), broker.client("intern")
    held = intern.call("length.convert", MILE, wait=False)
    broker.admin("freeze_begin", why="stocktaking")

    refused = refusal(operator, "length.convert", MILE)
    assert (refused.reason, refused.message) == ("DENIED", "operator has frozen length.convert: stocktaking")
    assert operator.call("mass.convert", {"amount": 2, "from": "kg", "to": "g"}).value == {"amount": 2000}
    broker.run("approve", held.id)
    with pytest.raises(CallError, match="stocktaking"):
        intern.wait(held.id)

    broker.admin("freeze_end")
    assert operator.call("length.convert", MILE).state == "succeeded"


def test_a_slip_in_its_section_is_reported_by_file_and_line(broker, tmp_path):
    (tmp_path / "slip.yaml").write_text("freeze:\n  tool: [length.*]\n")
    problem = broker.run("config", "check", tmp_path / "slip.yaml", status=2).stderr
    assert "slip.yaml:2" in problem
    assert "unknown key. Did you mean tools?" in problem


def test_its_table_is_known_to_whatever_reads_the_store(broker):
    assert broker.sql("SELECT number FROM migrations WHERE feature = 'acme.freeze'") == [(1,)]
    broker.run("audit", "verify")


def test_each_provisional_name_is_in_the_module_that_the_manual_gives():
    table = (ROOT / "docs/internals/adapters.md").read_text().partition("| From `substrate.` |")[2]
    rows = re.findall(r"^\|.*\|(.*)\| (`.*`) \|$", table, re.MULTILINE)
    assert len(rows) > 10
    for use, modules in rows:
        for module in re.findall("`(.*?)`", modules):
            assert set(re.findall(r"`(\w+)", use)) & set(dir(import_module(f"substrate.{module}"))), module
