"""What the tests of workflows share."""

from pathlib import Path
from textwrap import dedent

from substrate.config.documents import plain_data
from substrate.config.source import Source
from tests.harness import eventually

SHOP = {
    "functions": {"shop": Path(__file__).with_name("shop.py")},
    "resilience": [{"tools": ["shop.redo", "shop.echo"], "idempotent": True}],
}


def document(text):
    """A workflow's data, from YAML that may leave out its name."""
    return {"workflow": "test"} | plain_data(Source.parse(dedent(text), Path("test.yaml")))


def start(client, text, tool="admin.workflow_run", **input):
    """Returns the run's id."""
    return client.call(tool, {"workflow": document(text), "input": input}, wait=False).id


def finish(client, id):
    """The ended call, once its replay has been found to equal what is stored."""
    call = client.wait(id, check=False)
    if call.state != "refused":
        assert client.call("substrate.workflow_replay", {"id": id}).value["divergence"] is None
    return call


def run(client, text, tool="admin.workflow_run", **input):
    return finish(client, start(client, text, tool, **input))


def steps_of(client, id):
    """By path. Empty until the run has begun."""
    trace = client.call("substrate.workflow_get", {"id": id, "values": True}, check=False)
    return {} if trace.error else {step["path"]: step for step in trace.value["steps"]}


def reaches(client, id, path, state="running"):
    return eventually(lambda: (step := steps_of(client, id).get(path)) and step["state"] == state and step)


class Log:
    def __init__(self, folder):
        self.path = str(folder / "effects")
        self.gate = str(folder / "gate")
        Path(self.path).touch()

    @property
    def lines(self):
        return Path(self.path).read_text().splitlines()

    def open_gate(self):
        Path(self.gate).touch()


REFUND = """\
workflow: refund
input: {type: object, required: [order]}
steps:                            # order comes from `needs` and from references; the rest runs in parallel
  order: {call: shop.get_order, with: {id: "${{ input.order }}"}, retry: 3}
  pay:
    call: billing.refund
    with: {amount: "${{ steps.order.value.total }}"}
    undo: {call: billing.charge, with: {amount: "${{ steps.order.value.total }}"}}
  notify: {call: mailer.send, needs: [pay], with: {to: "${{ steps.order.value.email }}"}}
output: "${{ steps.pay.value }}"  # value: the result's structuredContent, else its text
"""
