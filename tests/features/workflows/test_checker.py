"""Each fault of a workflow, with its line. No broker runs."""

import json
import re
from pathlib import Path

import jsonschema_rs
import pytest

from substrate import SubstrateError
from substrate.config.documents import plain_data, read_source, refuse_faults
from substrate.config.source import Source
from substrate.config.validation import published_schema
from substrate.features.workflows.checker import UNTRUSTED, checked, read_workflow
from substrate.features.workflows.definition import Workflow
from substrate.features.workflows.diagram import mermaid_of
from substrate.features.workflows.toolcheck import CallerTools, misfits
from substrate.model.provider import Tool
from tests.features.workflows.support import REFUND, document
from tests.harness import ROOT

HEAD = "workflow: w\ninput: {properties: {order: {type: string}}}\nsteps:\n  first: {value: 1}\n"
PAY = {"type": "object", "properties": {"amount": {"type": "integer"}}, "required": ["amount"]}
TOOLS = {"bank.pay": Tool({"name": "pay", "inputSchema": PAY | {"additionalProperties": False}})}
SHORT_FORMS = """
steps:
  a: {call: x.y, retry: 3, undo: x.z, success: "value > 1", timeout: 5}
  b: {needs: a, signal: go, when: true}
  c: {approval: "May I?", undo: {call: x.z, retry: 2}, success: {judge: x.judge}}
  d: {for_each: input.all, plan: {goal: Win., planner: x.plan, evaluator: x.judge, tools: "x.*", approvers: ada}}
  e: {route: [{when: input.n > 1, sleep: 5s}, {steps: {f: {call: x.y, with: "${{ input }}"}}}]}
"""


def faults(step, limits=None):
    """Of a workflow whose fifth line is this step."""
    tools = CallerTools(TOOLS.get, lambda name: name.startswith("slow."), lambda: [*TOOLS])
    try:
        source = Source.parse(f"{HEAD}  {step}\n", Path("w.yaml"))
        refuse_faults(source, misfits(checked(plain_data(source), source, limits), tools))
    except SubstrateError as error:
        return error.message.splitlines()
    return []


@pytest.mark.parametrize(
    ("step", "said"),
    [
        ("a: {}", "does nothing"),
        ("a: {value: 1, sleep: 1s}", "both `value` and `sleep`"),
        ("a: {cal: bank.pay}", "Did you mean call?"),
        ("a: {call: slow.x, retry: {time: 2}}", "Did you mean times?"),
        ("a: {call: slow.x, retry: true}", "steps.a.retry: this must be a mapping"),
        ("a: {call: pay}", "like provider.tool"),
        ("a: {call: '${{ input.order }}'}", "use `route`"),
        ("a: {call: slow.x, with: [1]}", "steps.a.with: this must be a mapping"),
        ("a: {call: slow.x, undo: {call: slow.y, with: text}}", "steps.a.undo.with: this must be a mapping"),
        ("a: {value: 1, for_each: {x: 1}}", "steps.a.for_each: this must be a list"),
        ("a: {value: 1, with: {x: 1}}", "only with `call`"),
        ("a: {value: 1, concurrency: 2}", "only with `for_each`"),
        ("a: {value: 1, repeat: {until: value}}", "max: this key is required"),
        ("a: {value: 1, success: {criteria: Good.}}", "nothing decides"),
        ("a: {sleep: soon}", "steps.a.sleep"),
        ("a: {signal: {name: go, schema: {type: nothing}}}", "no JSON Schema"),
        ("a-b: {value: 1}", "letters, digits and underscores"),
        ("first: {value: 2}", "already on line 4"),
        ("a: {steps: {first: {value: 1}}}", "has this name too"),
        ("a: {route: [{value: 1}, {when: 'true', value: 2}]}", "never run"),
        ("a: {value: 1, needs: frist}", "Did you mean first?"),
        ("a: {value: '${{ steps.frist.value }}'}", "Did you mean first?"),
        ("a: {value: '${{ steps.b.value }}'}\n  c: {steps: {b: {value: 1}}}", "no step 'b' here"),
        ("a: {value: '${{ steps.first.total }}'}", "steps.first.value.total"),
        ("a: {value: '${{ size(steps) }}'}", "name the step"),
        ("a: {value: 1, needs: a}", "would wait for itself"),
        ("a: {steps: {b: {value: '${{ steps.a.value }}'}}}", "would wait for itself"),
        ("a: {value: 1, needs: b}\n  b: {value: '${{ steps.a.value }}'}", "a needs b needs a"),
        ("a: {value: '${{ input.ordre }}'}", "order"),
        ("a: {value: '${{ item }}'}", "item"),
        ("a: {value: '${{ 1 + }}'}", "steps.a.value"),
        ("a: {value: '${{ shout(1) }}'}", "shout"),
        ("a: {value: '${{ input.order }'}", "not closed"),
        ("a: {value: '{{ input.order }}'}", "${{ input.order }}"),
        ("a: {value: '${steps.first.value}'}", "${{ steps.first.value }}"),
        ("a: {value: ${{ input.order }}}", "in quotes"),
        ("a: {call: slow.x, with: {id: 1, to: [to ${{ input.order }}]}}", "in quotes"),
        ("a: {value: 1, when: ! input.order}", "YAML drops a !"),
        ("a: {call: bank.pya}", "Did you mean bank.pay?"),
        ("a: {value: 1, undo: bank.gone}", "steps.a.undo.call: there is no tool bank.gone"),
        ("a: {call: bank.pay}", "needs the argument amount"),
        ("a: {call: bank.pay, with: {amount: 1, amuont: 1}}", "Did you mean amount?"),
        ("a: {call: bank.pay, with: {amount: lots}}", "arguments of bank.pay are wrong"),
    ],
)
def test_a_fault_is_named_once_with_its_line(step, said):
    [fault] = faults(step)
    assert fault.startswith("w.yaml:5: ") and said in fault


def test_an_unquoted_expression_with_a_colon_is_explained():
    [fault] = faults("a:\n    value: ${{ true ? 1 : 2 }}")
    assert fault.startswith("w.yaml:6: ") and "in quotes" in fault


@pytest.mark.parametrize(
    ("step", "said"),
    [
        ("a: {value: '${{ [1].map(x, x) }}'}", "may not use all, exists, map or filter"),
        ("a: {value: 1, for_each: [1], concurrency: 17}", "17 items at once"),
        (f"a: {{value: 1, for_each: {[0] * 101}}}", "101 items"),
        ("a: {value: 1, repeat: {until: 'true', max: 21}}", "21 rounds"),
        ("a: {call: slow.x, retry: 6}", "6 retries"),
        ("a: {steps: {b: {steps: {c: {steps: {d: {value: 1}}}}}}}", "4 levels"),
        ("\n  ".join(f"s{number}: {{value: 1}}" for number in range(50)), "51 steps"),
        ("a: {value: '%s'}" % ("${{ 1 }}" * 301), "301 expressions"),
        ("a: {value: %s}" % ("x" * 2**16), "bytes"),
    ],
    ids=lambda text: text[:30],
)
def test_only_an_agents_own_workflow_is_held_to_the_limits(step, said):
    assert faults(step) == [] and said in faults(step, UNTRUSTED)[0]


def test_what_cannot_be_known_before_the_run_is_no_fault():
    assert faults("a: {call: bank.pay, with: {amount: '${{ steps.first.value }}'}, undo: slow.starting}") == []
    assert faults("a: {call: bank.pay, with: '${{ input }}', description: '{{ input.order }}'}") == []
    assert faults("a: {value: 'A template says {{ input.order }} or $${{ this }}.'}") == []


def test_a_file_is_the_same_workflow_however_it_was_saved(tmp_path):
    saved = [
        REFUND.encode(),
        REFUND.replace("\n", "\r\n").encode("utf-8-sig"),
        REFUND.encode("utf-16"),
        b"---\n" + REFUND.replace('"', "'").encode().rstrip(),
        json.dumps(document(REFUND), indent="\t").encode(),
    ]
    for number, content in enumerate(saved):
        (tmp_path / f"{number}.yaml").write_bytes(content)
    assert len({read_workflow(read_source(file)).version for file in tmp_path.iterdir()}) == 1


def test_the_published_schema_is_current_and_takes_the_short_forms():
    schema = json.loads((ROOT / "docs" / "schemas" / "workflow.json").read_text())
    assert schema == published_schema(Workflow), "run `make generated`"
    for text in (REFUND, SHORT_FORMS, (ROOT / "examples" / "release" / "release.yaml").read_text()):
        checked(document(text))
        jsonschema_rs.validate(schema, document(text))
    assert not jsonschema_rs.is_valid(schema, document("steps: {a: {call: x.y, retry: often}}"))


def test_a_drawing_has_blocks_undos_and_no_implied_arrow():
    drawn = mermaid_of(checked(document(REFUND)))
    assert re.findall(r"s\d --> s\d", drawn) == ["s0 --> s1", "s1 --> s2"]
    assert 's1 -. undo .-> s3[/"billing.charge"/]' in drawn
    lines = [line.strip() for line in mermaid_of(checked(document(SHORT_FORMS))).splitlines()]
    assert sum(line.startswith("subgraph") for line in lines) == lines.count("end") == 2


def test_users_text_stays_text_in_a_drawing():
    text = '"] <b>`x`</b>; %% direction LR\nclick s0'
    steps = {"end": {"approval": text, "undo": 'x.y"]'}}
    _, node, undo = mermaid_of(checked({"workflow": "w", "steps": steps})).splitlines()
    label = re.fullmatch(r' *s0\(\["end<br>(.*)"\]\)', node)[1]
    assert not re.search(r'[<>";%`\]]|direction ', re.sub(r"#\d+;", "", label)) and undo.count('"') == 2
    assert re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label).endswith(text.replace("\n", " "))
