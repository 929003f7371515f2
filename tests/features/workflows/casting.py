"""What the tests of plans and agent loops share. `staff` has the tools."""

import json
import shutil
from pathlib import Path

from tests.features.workflows.support import SHOP, finish


class Scripts:
    def __init__(self, folder):
        self.folder = folder
        staff = shutil.copy(Path(__file__).with_name("staff.py"), folder)
        self.config = SHOP | {"functions": SHOP["functions"] | {"staff": staff}}
        self.config["resilience"] = [
            *SHOP["resilience"],
            {"tools": "staff.assist", "idempotent": True},
        ]  # as a model is

    def give(self, **answers):
        """By role. Also forgets what the role has been asked."""
        for role, script in answers.items():
            (self.folder / f"{role}.script").write_text(json.dumps(script))
            (self.folder / f"{role}.asked").write_text("")

    def asked(self, role):
        return [json.loads(line) for line in (self.folder / f"{role}.asked").read_text().splitlines()]


def begin(client, job, tool="substrate.workflow_run", **others):
    """A run whose value is that of its step `job`. Returns its id."""
    workflow = {"workflow": "test", "steps": others | {"job": job}, "output": "${{ steps.job.value }}"}
    return client.call(tool, {"workflow": workflow, "input": {"secret": "hidden"}}, wait=False).id


def outcome(client, job, **others):
    return finish(client, begin(client, job, **others))


def planning(**terms):
    return {"plan": {"goal": "Do it.", "planner": "staff.plan", "tools": "shop.*"} | terms}


def plan(output=None, **steps):
    return {"steps": steps, "output": output}


def echo(value=1, **more):
    return {"call": "shop.echo", "with": {"value": value}, "success": "true"} | more


def do(log, what, success="true", *, undo=False, **arguments):
    step = {"call": "shop.do", "with": {"log": log.path, "what": what, **arguments}, "success": success}
    return step | ({"undo": {"call": "shop.do", "with": {"log": log.path, "what": f"un{what}"}}} if undo else {})


def act(log, what, *, undo=None, **arguments):
    """A step with no `success`. `undo` is true, or more arguments for the undo's call."""
    step = {"call": "shop.do", "with": {"log": log.path, "what": what, **arguments}}
    return step | ({"undo": act(log, f"un{what}", **({} if undo is True else undo))} if undo else {})


def nested(**steps):
    return {"call": "substrate.workflow_run", "with": {"workflow": {"workflow": "inner", "steps": steps}}}
