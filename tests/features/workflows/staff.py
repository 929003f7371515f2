"""Planners, executors, judges and models that say what a test has written for them, and note what they were asked."""

import json
from pathlib import Path
from typing import Any

import substrate


def _next(role: str, **request: Any) -> Any:
    """The script's answers in turn, and the last from then on. This file is copied to where the scripts are."""
    folder = Path(__file__).parent
    asked = Path(folder, f"{role}.asked")
    with asked.open("a") as file:
        file.write(json.dumps(request) + "\n")
    answers = json.loads(Path(folder, f"{role}.script").read_text())
    answer = answers[min(asked.read_text().count("\n"), len(answers)) - 1]
    if answer == "FAIL":
        raise substrate.ToolError(f"The {role} is out of order.")
    return answer


@substrate.tool
def plan(goal: str, tools: list[Any], feedback: list[str], done: list[Any], prompt: str) -> Any:
    return _next("planner", goal=goal, tools=tools, feedback=feedback, done=done, prompt=prompt)


@substrate.tool
def judge(step: str, criteria: str, value: Any) -> Any:
    return _next("judge", step=step, criteria=criteria, value=value)


@substrate.tool
def assist(message: str) -> Any:
    """Knows none of the names in a request."""
    return _next("assistant", message=message)


@substrate.tool
def chat(messages: list[Any], tools: list[Any] | None = None) -> Any:
    return _next("model", messages=messages, **({"tools": tools} if tools else {}))


@substrate.tool
def text(size: int) -> str:
    return "x" * size


@substrate.tool
def measure(texts: list[str]) -> int:
    return sum(map(len, texts))


@substrate.tool
def misfit(log: str) -> int:
    with Path(log).open("a") as file:
        file.write("misfit\n")
    return object()
