"""Asking for JSON, finding it in an answer, and saying what is wrong with it."""

import re
from collections.abc import Iterator
from typing import Any

from substrate.adapter import JsonObject, Reason, SubstrateError
from substrate.base import strictjson
from substrate.base.schema import Schema

_FENCE = "```"
_LANGUAGE = re.compile(r"json\w*", re.IGNORECASE)
_MOST_FENCES = 8


class Misfit(Exception):
    """Its text can follow "The answer"."""


class Shape:
    def __init__(self, schema: JsonObject) -> None:
        self._schema = Schema(schema)
        if broken := self._schema.broken:
            message = f"The argument /schema is no JSON Schema: {broken}"
            raise SubstrateError(Reason.BAD_ARGUMENTS, message, {"field": "/schema"})

    def value_in(self, answer: str) -> Any:
        """Raises `Misfit`."""
        misfit = unparsed = ""
        for text in _candidates(answer):
            try:
                value = strictjson.parse(text.encode(errors="replace"))
            except (ValueError, SubstrateError) as error:
                unparsed = f"is not JSON: {error.message if isinstance(error, SubstrateError) else error}"
                continue
            if (fault := self._schema.fault_in(value)) is None:
                return value
            misfit = misfit or f"is wrong{fault}"
        raise Misfit((misfit or unparsed).rstrip("."))


def instruction(schema: JsonObject) -> str:
    """Local servers make a grammar of `response_format`, and never show it to the model."""
    return f"Answer with JSON alone. It must fit this JSON Schema:\n{strictjson.dump(schema).decode()}"


def response_format(schema: JsonObject) -> JsonObject:
    """Not `strict`, under which OpenAI takes only a small part of JSON Schema."""
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


def correction(answer: str, misfit: str) -> list[JsonObject]:
    return [
        {"role": "assistant", "content": answer or "(nothing)"},
        {"role": "user", "content": f"Your answer {misfit}. Give the whole corrected answer, as JSON alone."},
    ]


def _candidates(answer: str) -> Iterator[str]:
    """The whole answer, and then what it has after its thoughts, in fences, and between its outermost brackets."""
    yield answer
    if "</think>" in answer:
        yield (answer := answer.partition("</think>")[2])
    for block in answer.split(_FENCE, 2 * _MOST_FENCES)[1::2]:
        yield block[language.end() :] if (language := _LANGUAGE.match(block)) else block
    if opening := re.search(r"[{\[]", answer):
        closing = answer.rfind("}" if opening[0] == "{" else "]")
        yield answer[opening.start() : closing + 1 if closing > opening.start() else None]
