"""Workflows written in Python."""

import subprocess
import sys
from pathlib import Path

import pytest

from substrate import Ref, Steps, SubstrateError, Workflow
from substrate.config.documents import read_source
from substrate.config.source import Source
from substrate.features.workflows.builder import StepKeys
from substrate.features.workflows.checker import read_workflow
from substrate.features.workflows.definition import Step
from tests.features.workflows.support import REFUND, SHOP, document
from tests.harness import ROOT
from tests.test_docs import blocks


def test_the_manuals_builder_gives_the_data_and_the_version_of_the_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(blocks(ROOT / "docs/guides/coordinate/workflows.md", "python")[0], names := {})
    written = read_workflow(Source.parse(REFUND, Path("refund.yaml")))
    assert (names["flow"].to_json(), names["flow"].version) == (document(REFUND), written.version)
    assert read_workflow(read_source(tmp_path / "refund.json")) == written


def test_it_has_every_key_of_a_step():
    keys = {field.alias or name for name, field in Step.model_fields.items()}
    assert {key.rstrip("_") for key in StepKeys.__annotations__} == keys


def test_references_operators_and_blocks_mean_in_a_run_what_they_say(serve):
    flow, inner, item = Workflow("built"), Steps(), Ref("item")
    echo = inner.step("echo", call="shop.echo", with_={"value": 100 - (item + 1) * 2})
    each = flow.step("each", for_each=flow.input["odd key"]["in"], steps=inner, output=echo.value)
    is_wanted = (each.value[0] > 90) & ~(each.state == "failed")
    pick = flow.step("pick", route=[{"when": is_wanted, "call": "shop.echo", "with_": {"value": "big"}}, {"value": 0}])
    flow.output = [each.value, f"It is {pick.value}.", Ref.literal(text := '${{ input }} "}}\\\n世')]
    arguments = {"workflow": flow.to_json(), "input": {"odd key": {"in": [1, 2]}}}
    call = serve(SHOP).client().call("substrate.workflow_run", arguments)
    assert call.value == [[96, 94], "It is big.", text] and call.receipt.claims["workflow_version"] == flow.version


def test_mistakes_are_named():
    flow = Workflow("built")
    first = flow.step("first", value=Ref("item"))
    with pytest.raises(SubstrateError, match="first already"):
        flow.step("first", value=1)
    with pytest.raises(SubstrateError, match=r"steps\.first\.value: .*item"):
        flow.to_json()
    with pytest.raises(TypeError, match="Use `when`"):
        bool(first.value > 1)
    with pytest.raises(TypeError, match="Use `for_each`"):
        list(first.value)
    flow.output = first
    with pytest.raises(TypeError, match="Use its `value`"):
        flow.to_json()


def test_importing_the_package_does_not_load_it():
    subprocess.run(
        [sys.executable, "-c", "import sys, substrate; assert 'substrate.workflows' not in sys.modules"], check=True
    )
