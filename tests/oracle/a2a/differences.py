"""What the comparison sets aside. Each function is a row of the A2A table in docs/reference/differences.md.

It is given both transcripts, and removes no more than its row says.
"""

import itertools

from a2a.compat.v0_3 import conversions
from a2a.compat.v0_3 import types as legacy
from a2a.server.tasks.task_manager import append_artifact_to_task
from a2a.types import StreamResponse, Task
from google.protobuf.json_format import MessageToDict, ParseDict

from tests.oracle.a2a.route import AGENT, WEBHOOK

SET_ASIDE = {}
_CONTENT = ("data", "metadata")
_DEFAULTS = {"append": False, "lastChunk": False, "required": False, "acceptedOutputModes": [], "metadata": {}}
_OF_THE_RECORD = ("substrate/call", "substrate/receipt", "substrate/error", "substrate/errorDetails")
_OF_THE_DOOR = (
    *("url", "preferredTransport", "protocolVersion", "additionalInterfaces", "supportedInterfaces"),
    *("security", "securityRequirements", "securitySchemes", "signatures", "supportsAuthenticatedExtendedCard"),
)


def row(title):
    def register(function):
        SET_ASIDE[title] = function
        return function

    return register


def _objects(value):
    """Every object of the protocol in `value`. What users put into data and metadata is not among them."""
    if isinstance(value, dict):
        yield value
        value = [one for key, one in sorted(value.items()) if key not in _CONTENT]
    if isinstance(value, list):
        for one in value:
            yield from _objects(one)


def _both(one, other):
    """The pairs of objects that have the same place in two values."""
    if isinstance(one, dict) and isinstance(other, dict):
        yield one, other
        for key in one.keys() & other.keys():
            yield from _both(one[key], other[key])
    elif isinstance(one, list) and isinstance(other, list):
        for pair in zip(one, other, strict=False):
            yield from _both(*pair)


def _events(transcript, kind):
    return [event[kind] for step in transcript for event in step["events"] if kind in event]


def _side(transcript, *, agent):
    return [step for step in transcript if (step["method"] == AGENT) == agent]


def namer(kind):
    names = {}
    return lambda value: names.setdefault(value, f"({kind} {len(names) + 1})")


@row("The record")
def _(direct, brokered):
    for one in _objects(_side(brokered, agent=False)):
        for key in _OF_THE_RECORD:
            one.get("metadata", {}).pop(key, None)


@row("Push notifications")
def _(direct, brokered):
    for configuration in _events(direct, "configuration"):
        for key in ("pushNotificationConfig", "taskPushNotificationConfig"):
            configuration.pop(key, None)
    for card in _events(direct, "card"):
        card["capabilities"]["pushNotifications"] = True
    for theirs, ours in zip(direct, brokered, strict=False):
        if theirs["method"] == ours["method"] == WEBHOOK:
            agents, brokers = ("0.3" if "kind" in step["events"][0]["body"] else "1.0" for step in (theirs, ours))
            for step in (theirs, ours):
                if agents == brokers == "0.3":  # each is the whole task
                    del step["events"][:-1]
                elif agents != brokers == step["params"]["client"]:
                    _sum_up(step)


def _sum_up(step):
    """Put one notification in the place of all, with what they have told of the task's end, in the JSON of 1.0."""
    task = Task()
    for body in (post["body"] for post in step["events"]):
        if "kind" in body:
            task = conversions.to_core_task(legacy.Task.model_validate(body))
        elif (update := ParseDict(body, StreamResponse())).HasField("artifact_update"):
            append_artifact_to_task(task, update.artifact_update)
        elif update.HasField("status_update"):
            task.id = update.status_update.task_id
            task.status.CopyFrom(update.status_update.status)
        else:
            task = update.task
    outcome = {"task": MessageToDict(Task(id=task.id, status=task.status, artifacts=task.artifacts))}
    step["events"] = [step["events"][-1] | {"body": outcome}]


@row("Polling")
def _(direct, brokered):
    for step in direct + brokered:
        if step["method"] == WEBHOOK and not step["params"]["agentStreams"]:
            _sum_up(step)
    for configuration in _events(direct, "configuration") + _events(brokered, "configuration"):
        for key in ("blocking", "returnImmediately"):
            configuration.pop(key, None)


@row("Ids")
def _(direct, brokered):
    """Each side's are numbered as they appear, so equal ones must stay equal, and distinct ones distinct."""
    for transcript, agent in itertools.product((direct, brokered), (False, True)):
        task, context = namer("task"), namer("context")
        for step in _side(transcript, agent=agent):
            if step["method"] in ("get", "cancel", "subscribe"):
                step["params"]["id"] = task(step["params"]["id"])
            for one in _objects(step):
                for key in sorted(one.keys() & {"taskId", "a2a:task_id", *(["id"] if "status" in one else [])}):
                    one[key] = task(one[key])
                for key in sorted(one.keys() & {"contextId", "a2a:context_id"}):
                    one[key] = context(one[key])
                if "referenceTaskIds" in one:
                    one["referenceTaskIds"] = list(map(task, one["referenceTaskIds"]))


@row("Cards")
def _(direct, brokered):
    for card in _events(direct, "card") + _events(brokered, "card"):
        for key in _OF_THE_DOOR:
            card.pop(key, None)
        card["capabilities"].pop("extendedAgentCard", None)


@row("Refusals")
def _(direct, brokered):
    """Only the words, and only where the agent refuses too."""
    for theirs, ours in _both(direct, brokered):
        if theirs.keys() == ours.keys() == {"type", "message"} and ours["message"].startswith("You have no task with"):
            ours["message"] = theirs["message"]


@row("Spelling")
def _(direct, brokered):
    for one in _objects([direct, brokered]):
        for key, default in _DEFAULTS.items():
            if key in one and one[key] == default:
                del one[key]
    for heard in (note for step in _side(direct, agent=True) for note in step["events"] if "message" in note):
        if "kind" in heard["message"] and heard["configuration"].get("historyLength") == 0:
            del heard["configuration"]["historyLength"]  # it is how 0.3's REST says that there is no limit
    for theirs, ours in zip(direct, brokered, strict=False):
        for one, other in _both(theirs["events"][-1:], ours["events"][-1:]):
            if other.get("final") is True and one.get("final") is False:
                one["final"] = True


@row("Numbers")
def _(direct, brokered):
    """One way only: an integer may not become a float."""
    for theirs, ours in _both(direct, brokered):
        for key in theirs.keys() & ours.keys():
            theirs[key] = _whole_as_in(theirs[key], ours[key])


def _whole_as_in(value, model):
    if isinstance(value, list) and isinstance(model, list) and len(value) == len(model):
        return list(map(_whole_as_in, value, model))
    return model if type(value) is float and type(model) is int and value == model else value
