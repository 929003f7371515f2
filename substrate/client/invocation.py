"""One call that the broker has sent, from its invocation to its final report."""

import asyncio
import itertools
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.base.units import format_size
from substrate.client.connection import Connection
from substrate.client.context import SERVING, Cause, continue_trace
from substrate.client.transport import log
from substrate.model import wire
from substrate.model.envelope import salted_hash
from substrate.model.pending import as_providers_own
from substrate.model.principal import CALLER, name_behind
from substrate.model.provider import Invocation, NoAnswer, NotDelivered, Provider
from substrate.model.questions import Unanswered
from substrate.model.receipt import sign_result
from substrate.v1 import broker_pb2 as pb

_LARGEST_EVENT = 2**20
_FRAMING_BYTES = 1024


class ServedCall(Invocation):
    """Runs the provider for one call, and reports its events, questions and outcome to the broker."""

    def __init__(self, message: pb.Invocation, connection: Connection) -> None:
        self.id, self.agent, self.tool = message.id, message.caller, message.tool
        self.arguments = strictjson.load(message.arguments)
        self.meta = strictjson.load(message.meta or b"{}")
        self.behind = name_behind(self.meta.get(CALLER))
        self.traceparent = message.traceparent or None
        self._salt = message.salt
        self._connection = connection
        self._largest = connection.info.max_message_bytes - _FRAMING_BYTES
        self._cause = Cause(connection.info.did, connection.info.agent, message.id)
        self._loop = asyncio.get_running_loop()
        self._calling: asyncio.Task[Any] | None = None
        self._aborted = self._confirmed = self._reported = False
        self._running_on: asyncio.Future[Any] | None = None
        self._rounds = itertools.count(1)
        self._asking: dict[int, asyncio.Future[pb.Answers]] = {}

    async def run(self, provider: Provider) -> None:
        SERVING.set(self._cause)
        continue_trace(self.traceparent)
        try:
            self._report_result(await self._call(provider))
        except SubstrateError as error:
            self._report_error(error)
        except asyncio.CancelledError:
            await self._report_abort()
        except Exception:
            log.exception("Serving %s failed", self.tool)
            self._report_error(NoAnswer(f"{self._cause.agent} hit an error of its own. Its log has the cause."))
        finally:
            self._cause.id = None

    def abort(self) -> None:
        if not self._aborted:
            self._aborted, self._cause.id = True, None
            if self._calling:
                self._calling.cancel()

    def answered(self, answers: pb.Answers) -> None:
        if (waiting := self._asking.get(answers.round)) and not waiting.done():
            waiting.set_result(answers)

    @property
    def cancelled(self) -> bool:
        return self._aborted

    def emit(self, kind: str, data: JsonObject) -> None:
        try:
            event = pb.Event(kind=kind, data=_dump(data, _LARGEST_EVENT))
        except (SubstrateError, TypeError):
            log.warning("%s sent a %s event that is not JSON of at most 1 MiB", self.tool, kind)
        else:
            self._from_any_thread(pb.Report(id=self.id, event=event))

    async def ask(self, requests: Mapping[str, JsonObject]) -> Mapping[str, JsonObject]:
        try:
            asked = pb.Questions(round=next(self._rounds), requests=_dump(dict(requests), self._largest))
        except SubstrateError:
            raise Unanswered("The tool's request for input is not JSON, or is too large.") from None
        if self._aborted or self._reported:
            raise Unanswered("The call has ended.")
        self._asking[asked.round] = waiting = self._loop.create_future()
        self._send(pb.Report(id=self.id, questions=asked))
        try:
            answers = await waiting
        except asyncio.CancelledError:
            self._send(pb.Report(id=self.id, questions=pb.Questions(round=asked.round)))
            raise
        finally:
            del self._asking[asked.round]
        if answers.HasField("error"):
            error = wire.error_from_wire(answers.error)
            raise Unanswered(error.message, error.details.get("jsonrpc"))
        responses: Mapping[str, JsonObject] = strictjson.load(answers.responses)
        return responses

    def preparing(self) -> AbstractContextManager[None]:
        """The broker's clock runs from when it sent the call."""
        return nullcontext()

    def confirm_cancelled(self) -> None:
        self._confirmed = True

    def runs_on(self, until: asyncio.Future[Any]) -> None:
        self._running_on = until

    def answered_late(self, result: JsonObject) -> None:
        with suppress(SubstrateError):
            self._report_result(result)

    async def _call(self, provider: Provider) -> JsonObject:
        if self._aborted or self.tool not in provider.tools(self.agent):
            raise NotDelivered(f"{self._cause.agent} no longer serves {self.tool}. List your tools again.")
        self._calling = asyncio.current_task()
        try:
            return await provider.call(self)
        finally:
            self._calling = None

    async def _report_abort(self) -> None:
        """The broker sends no call in this one's place until it has the final report."""
        if self._confirmed:
            self._finish(pb.Report(id=self.id, stopped=pb.Stopped()))
            return
        if self._running_on:
            await asyncio.wait([self._running_on])
        self._report_error(NoAnswer(f"{self._cause.agent} stopped serving the call, which may or may not have run."))

    def _report_result(self, result: JsonObject) -> None:
        data, key = _dump(result, self._largest), self._connection.credential.key
        signature = sign_result(key, self._cause.broker, self.id, salted_hash(self._salt, data)) if key else None
        self._finish(pb.Report(id=self.id, result=pb.ToolResult(json=data, signature=signature)))

    def _report_error(self, error: SubstrateError) -> None:
        self._finish(pb.Report(id=self.id, error=wire.error_to_wire(_reportable(as_providers_own(error)))))

    def _finish(self, report: pb.Report) -> None:
        self._send(report)
        self._reported = True

    def _from_any_thread(self, report: pb.Report) -> None:
        with suppress(RuntimeError):  # this thread has no loop
            if asyncio.get_running_loop() is self._loop:
                self._send(report)
                return
        with suppress(RuntimeError):  # ours is closed
            self._loop.call_soon_threadsafe(self._send, report)

    def _send(self, report: pb.Report) -> None:
        if not self._reported:
            self._connection.report(report)


def _reportable(error: SubstrateError) -> SubstrateError:
    """Here an error's class says whether the tool ran. On the wire only its reason can."""
    if isinstance(error, NoAnswer):
        reason: str = Reason.PROVIDER_LOST
    elif isinstance(error, NotDelivered):
        reason = Reason.PROVIDER_UNAVAILABLE
    else:
        reason = Reason.PROVIDER_ERROR if error.reason == Reason.PROVIDER_UNAVAILABLE else error.reason
    return SubstrateError(reason, error.message, error.details)


def _dump(value: JsonObject, largest: int) -> bytes:
    """A message that is too large would end the stream, and with it every other call."""
    try:
        data = strictjson.dump(value)
    except (TypeError, ValueError, RecursionError):
        message = "The tool ran, but its result is not valid JSON."
        raise SubstrateError(Reason.PROVIDER_ERROR, message, {"ran": True}) from None
    if len(data) > largest:
        limit = f"{format_size(largest)}, the most that the broker reads in one message (see caps.body)"
        message = f"The tool ran, but its result is over {limit}. Ask it for less."
        raise SubstrateError(Reason.TOO_LARGE, message, {"ran": True})
    return data
