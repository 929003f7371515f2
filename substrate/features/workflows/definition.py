"""The format of a workflow. `checker` has the faults that concern more than one key."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import AfterValidator, BeforeValidator, Field

from substrate.base.schema import JsonSchema
from substrate.base.strictjson import JsonObject
from substrate.config.types import Duration, Name, Pattern, Section, Size, Text, one_or_many
from substrate.features.workflows.templates import bare

ACTIONS = ("call", "value", "sleep", "signal", "approval", "conversation", "steps", "route", "agent", "plan")

_WORD = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
_TOOL = re.compile(r"[^\s*?$.]+\.[^*?$\x00-\x1f]+")


def _word(text: str) -> str:
    if not _WORD.fullmatch(text):
        raise ValueError(
            "use letters, digits and underscores, beginning with a letter, so that expressions can name it"
        )
    return text


def _tool(text: str) -> str:
    if len(text) > 256 or not _TOOL.fullmatch(text):
        raise ValueError("name one tool, like provider.tool. To choose among tools, use `route`")
    return text


def _mapping(value: Any) -> Any:
    """Said here, since a union would report a fault for each of its members."""
    if not (isinstance(value, dict) or (isinstance(value, str) and "${{" in value)):
        raise ValueError("this must be a mapping, or one ${{ expression }} that gives one")
    return value


def _items(value: Any) -> Any:
    if not isinstance(value, list | str):
        raise ValueError("this must be a list, or an expression that gives one")
    return value


def _short(model: type[Section], key: str, kind: type = str) -> BeforeValidator:
    """A lone value stands for the model with that as its `key`."""
    return BeforeValidator(
        lambda given: {key: given} if type(given) is kind else given, json_schema_input_type=model | kind
    )


Arguments: TypeAlias = Annotated[JsonObject | str, BeforeValidator(_mapping)]
Word: TypeAlias = Annotated[str, AfterValidator(_word)]
ToolName: TypeAlias = Annotated[str, AfterValidator(_tool)]
Condition: TypeAlias = Annotated[Text, AfterValidator(bare)]
_ONE_OR_MANY = BeforeValidator(one_or_many, json_schema_input_type=list[str] | str)
Names: TypeAlias = Annotated[tuple[Name, ...], _ONE_OR_MANY]
Patterns: TypeAlias = Annotated[tuple[Pattern, ...], _ONE_OR_MANY]


class Retry(Section):
    times: int = Field(0, ge=0, le=100)
    """How many attempts may follow the first."""
    backoff: Duration = 1.0
    """The pause before the first of them. It doubles."""
    longest: Duration = 300.0


Retries: TypeAlias = Annotated[Retry, _short(Retry, "times", int)]


class Call(Section):
    call: ToolName
    arguments: Arguments | None = Field(None, alias="with")
    timeout: Duration | None = None
    retry: Retries = Retry()


Called: TypeAlias = Annotated[Call, _short(Call, "call")]


class Repeat(Section):
    until: Condition
    """It reads the round's `value`."""
    max: int = Field(ge=1, le=10_000)
    """The step fails if `until` does not hold after so many rounds."""
    every: Duration | None = None
    """A pause between rounds."""


class Signal(Section):
    name: Word
    shape: JsonSchema | None = Field(None, alias="schema")


class Approval(Section):
    question: Text
    details: Any = None
    approvers: Names = ()
    approvals: int = Field(1, ge=1, le=100)


class Conversation(Section):
    protocol: Text
    roles: Arguments
    goal: Text = ""
    input: Arguments | None = None
    deadlines: JsonObject | None = None


class Success(Section):
    that: Condition | None = None
    """It reads the step's `value`, and gives true, false, or one of accept, retry, replan and escalate."""
    criteria: Text | None = None
    """The same in words, for a judge."""
    judge: Called | None = None
    """A tool that answers with a `decision` and a `reason`. It is asked once `that` holds."""
    retries: int | None = Field(None, ge=0, le=20)
    """How often the step is run again at the evaluator's word. Default: 0, or the plan's."""
    otherwise: Literal["fail", "escalate"] = "fail"
    """Once those are used up, or if the judge gives no decision."""
    approvers: Names = ()


class AgentLoop(Section):
    model: ToolName
    """A tool that takes `messages` and `tools`, such as a model's `chat`."""
    prompt: Text
    system: Text | None = None
    tools: Patterns = ()
    turns: int = Field(10, ge=1, le=200)
    """The most calls of the model."""
    calls: int = Field(30, ge=0, le=1000)
    """The most calls of tools."""
    context: Size = Field(64 * 2**10, ge=1024, le=2**23)
    """The most that one request to the model holds. The oldest turns are left out, and long results cut short."""


class Plan(Section):
    goal: Text
    planner: Called
    tools: Patterns = ()
    """What a plan may call, as far as the starter's rights go."""
    executor: ToolName | None = None
    """Carries out the steps that a plan gives in words, as a `task`."""
    evaluator: Called | None = None
    """Judges each step. Without one, the plan's own `success.that` decides."""
    accept: Condition | None = None
    """Must hold of each step too, whatever the plan says. It reads `value` and `step`."""
    retries: int = Field(1, ge=0, le=20)
    """For each step."""
    replans: int = Field(2, ge=0, le=20)
    """How often the planner is asked again, after a bad plan or a failed step."""
    max_steps: int = Field(20, ge=1, le=50)
    escalate: bool = True
    """Whether the evaluator may turn to a person."""
    approvers: Names = ()


class Step(Section):
    description: Text | None = None
    needs: Annotated[tuple[str, ...], _ONE_OR_MANY] = ()
    """Steps that must end first, beside those that its expressions name."""
    when: Condition | None = None
    """Otherwise it is skipped, and its value is null."""
    for_each: Annotated[list[Any] | Condition, BeforeValidator(_items)] | None = None
    """It runs once for each `item`, and its value is the list of theirs."""
    concurrency: int = Field(8, ge=1, le=256)
    repeat: Repeat | None = None
    success: Annotated[Success, _short(Success, "that")] | None = None
    on_error: Literal["fail", "continue"] = "fail"
    undo: Called | None = None
    """Is called if the step succeeded and the run then fails or is cancelled. It may read the step's `value`."""

    call: ToolName | None = None
    arguments: Arguments | None = Field(None, alias="with")
    timeout: Duration | None = None
    """Of a call, a signal or an approval."""
    retry: Retries = Retry()

    value: Any = None
    sleep: Text | None = None
    """A duration."""
    signal: Annotated[Signal, _short(Signal, "name")] | None = None
    approval: Annotated[Approval, _short(Approval, "question")] | None = None
    conversation: Conversation | None = None
    steps: Annotated[dict[Word, Step], Field(min_length=1)] | None = None
    output: Any = None
    """The value of `steps`. Default: each one's, by name."""
    route: Annotated[tuple[Step, ...], Field(min_length=1)] | None = None
    """The first whose `when` holds is run, and gives the value."""
    agent: AgentLoop | None = None
    plan: Plan | None = None

    @property
    def actions(self) -> list[str]:
        return [action for action in ACTIONS if getattr(self, action) is not None]


class Workflow(Section):
    name: Name = Field(alias="workflow")
    description: Text | None = None
    input: JsonSchema = Field(default_factory=lambda: {"type": "object"})
    """The schema of its arguments."""
    timeout: Duration | None = None
    """After this long the run is stopped and undone."""
    steps: dict[Word, Step] = Field(min_length=1)
    output: Any = None
    """Default: each step's value, by name."""
