"""An answer, put together from its chunks: whether it is whole, and how many tokens it took. No I/O."""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, Field

from substrate.base import strictjson
from substrate.base.errors import SubstrateError
from substrate.base.strictjson import JsonObject
from substrate_adapters.models.entry import Prices
from substrate_adapters.models.requests import longest_answer

_Count = Annotated[int, Field(ge=0, le=10**8)]
_LONGEST_LABEL = 200

_SAME_AS = {
    "stop": ("eos", "eos_token", "end", "end_turn", "stop_sequence", "complete", "completed"),
    "tool_calls": ("tool_call", "tool_use", "function_call"),
    "length": ("max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"),
    "content_filter": ("content_filtered", "refusal", "safety", "recitation", "sensitive"),
    "error": ("abort", "cancelled", "insufficient_system_resource", "network_error"),
}
_USUAL = {word: usual for usual, words in _SAME_AS.items() for word in (usual, *words)}

_BYTES_A_TOKEN = 4


class _Details(BaseModel):
    reasoning_tokens: _Count | None = None


class Usage(BaseModel):
    prompt_tokens: _Count | None = None
    completion_tokens: _Count | None = None
    total_tokens: _Count | None = None
    completion_tokens_details: _Details | None = None

    @property
    def shows_reasoning(self) -> bool:
        unexplained = (self.total_tokens or 0) > (self.prompt_tokens or 0) + (self.completion_tokens or 0)
        return unexplained or bool(self.completion_tokens_details and self.completion_tokens_details.reasoning_tokens)


class _Function(BaseModel):
    name: str | None = None
    arguments: str | JsonObject | None = None


class _CallPiece(BaseModel):
    index: int | None = None
    id: str | None = None
    function: _Function = _Function()


class _Part(BaseModel):
    text: str = ""


class _Delta(BaseModel):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning: str | None = Field(None, validation_alias=AliasChoices("reasoning_content", "reasoning"))
    tool_calls: list[_CallPiece] | None = None


class _Choice(BaseModel):
    delta: _Delta | None = Field(None, validation_alias=AliasChoices("delta", "message"))
    finish_reason: str | None = None


class _Chunk(BaseModel):
    model: str | None = None
    choices: list[_Choice] | None = None
    usage: Usage | None = None


@dataclass(slots=True)
class ToolCall:
    id: str
    name: str = ""
    pieces: list[str] = field(default_factory=list)

    def arguments(self, *, whole: bool) -> JsonObject | str:
        """No text means no arguments, unless the answer ended before they could come."""
        text = "".join(self.pieces)
        with suppress(ValueError, SubstrateError):
            if isinstance(value := strictjson.parse(text.strip().encode(errors="replace") or b"{}" * whole), dict):
                return value
        return text


class Reply:
    """What has come of one answer so far."""

    def __init__(self, longest: int | None) -> None:
        """`longest` is the request's `max_tokens`."""
        self._longest = longest
        self.begun = False
        """The server has accepted the request, so it may well bill it."""
        self.model: str | None = None
        self.usage = Usage()
        self.finish_reason: str | None = None
        self._declined = self._reasoned = False
        self.tool_calls: list[ToolCall] = []
        self.size = 0
        """Bytes that the model has produced, its reasoning included."""
        self._pieces: list[str] = []
        self._open_calls: dict[int | None, ToolCall] = {}

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    @property
    def ending(self) -> str:
        """`finish_reason` in OpenAI's words, mended where a server hides a refusal, a cut or calls behind `stop`."""
        reason = _usual_word(self.finish_reason or "stop")
        if reason not in ("stop", "tool_calls"):
            return reason
        if self._declined:
            return "content_filter"
        return "length" if self._ran_out() else "tool_calls" if self.tool_calls else reason

    @property
    def shortfall(self) -> str | None:
        """None if the answer is whole."""
        reasoned = self._reasoned or self.usage.shows_reasoning
        return _shortfall(self.ending, empty=self._is_empty, reasoned=reasoned)

    @property
    def _is_empty(self) -> bool:
        return not (self.text.strip() or self.tool_calls)

    def _ran_out(self) -> bool:
        """It took every token that it was allowed, and nothing shows that it had finished by then."""
        if self._longest is None or (self.usage.completion_tokens or 0) < self._longest:
            return False
        open_call = self.tool_calls and isinstance(self.tool_calls[-1].arguments(whole=False), str)
        return bool(open_call) or self._is_empty or self.finish_reason is None

    def take(self, data: Any) -> str:
        """Returns the text that it adds. Raises `ValueError` for what is no chunk and no completion."""
        chunk = _Chunk.model_validate(data)
        self.model = (chunk.model or "")[:_LONGEST_LABEL] or self.model
        self.usage = chunk.usage or self.usage
        if not chunk.choices:
            return ""
        choice = chunk.choices[0]
        self.finish_reason = (choice.finish_reason or "")[:_LONGEST_LABEL] or self.finish_reason
        return self._add(choice.delta) if choice.delta else ""

    def _add(self, delta: _Delta) -> str:
        content = "".join(part.text for part in delta.content) if isinstance(delta.content, list) else delta.content
        text = (content or "") + (delta.refusal or "")
        self._declined |= bool(delta.refusal)
        self._reasoned |= bool(delta.reasoning)
        self._pieces.append(text)
        self._count(text + (delta.reasoning or ""))
        for piece in delta.tool_calls or ():
            self._add_to_call(piece)
        return text

    def _add_to_call(self, piece: _CallPiece) -> None:
        """Some servers give every call the index 0, or none. Then a new id begins one, or else a name does."""
        call, name, arguments = self._open_calls.get(piece.index), piece.function.name, piece.function.arguments
        if call is None or (name and (piece.id != call.id if piece.id else piece.index is None)):
            call = self._open_calls[piece.index] = ToolCall(piece.id or "")
            self.tool_calls.append(call)
        call.name = call.name or name or ""
        call.pieces.append(strictjson.dump(arguments).decode() if isinstance(arguments, dict) else arguments or "")
        self._count((name or "") + call.pieces[-1])

    def _count(self, text: str) -> None:
        self.size += len(text.encode(errors="replace"))


def _usual_word(finish_reason: str) -> str:
    return _USUAL.get(finish_reason.lower(), finish_reason)


def _shortfall(ending: str, *, empty: bool, reasoned: bool) -> str | None:
    """What is wrong with an answer, in words that can follow "The answer". One that ended in an unknown way is too."""
    if ending == "length" and empty:
        return f"is empty, as {'reasoning' if reasoned else 'the model'} used all of `max_tokens`"
    if ending == "length":
        return "was cut off at `max_tokens`, or at the end of the model's context"
    if ending not in ("stop", "tool_calls"):
        return f"may not be whole, as the server ended it with {ending!r}"
    return "is empty, as the model stopped after its reasoning" if empty and reasoned else None


@dataclass(frozen=True, slots=True)
class Tokens:
    input: int
    output: int
    estimated: bool = False


def most_cost(prices: Prices, request: JsonObject) -> Decimal | None:
    """No token is shorter than a byte. But the address of an image, say, tells nothing of its size."""
    longest = longest_answer(request)
    parts = (part for one in request["messages"] if isinstance(one["content"], list) for part in one["content"])
    if (prices.output and longest is None) or (prices.input and any(part.get("type") != "text" for part in parts)):
        return None
    return prices.of(len(strictjson.dump(request)), longest or 0)


def used_by(body: JsonObject, reply: Reply) -> Tokens:
    """Tokens that the server does not count are estimated, or a broken stream would be a way round a budget."""
    usage = reply.usage
    taken, given, total = usage.prompt_tokens, usage.completion_tokens, usage.total_tokens or 0
    if taken is None and given is not None and total > given:
        taken = total - given
    estimated = reply.begun and not (taken and (given is not None or total))
    if estimated:
        prompt = strictjson.dump([body["messages"], body.get("tools", [])])
        taken, given = taken or _tokens_in(len(prompt)), given or _tokens_in(reply.size)
    # Some servers count reasoning in the total alone, and bill it as output.
    return Tokens(taken or 0, max(given or 0, total - (taken or 0)), estimated)


def _tokens_in(size: int) -> int:
    return math.ceil(size / _BYTES_A_TOKEN)
