"""One call in the hands of one instance."""

import asyncio
import logging
from collections.abc import Callable

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.features.connected import reports
from substrate.kernel.calls.dialogue import MOST_ROUNDS
from substrate.kernel.calls.live import LiveCall
from substrate.model import wire
from substrate.model.principal import CALLER
from substrate.model.provider import NoAnswer, NotDelivered
from substrate.model.questions import Unanswered
from substrate.v1 import broker_pb2 as pb

log = logging.getLogger("substrate.connected")

# How long an agent gets to confirm a cancel, and so to have the call recorded as `cancelled`.
_STOP_SECONDS = 1.5
_STOPPED = SubstrateError(Reason.PROVIDER_LOST, "The broker stopped the call.")


class Assignment:
    """Sends the call, passes on its events and questions, and waits for the agent's final report."""

    def __init__(self, call: LiveCall, agent: str, send: Callable[[pb.BrokerMessage], None]) -> None:
        self.call = call
        self.sent = False
        """Whether any of it may have reached the agent."""
        self._agent = agent
        self._send = send
        self._ending: JsonObject | SubstrateError | None = None
        self._ended = asyncio.Event()
        self._confirmed = self._abandoned = False
        self._asking: dict[int, asyncio.Task[None]] = {}

    @property
    def ended(self) -> bool:
        return self._ended.is_set()

    async def run(self) -> JsonObject:
        self._send(pb.BrokerMessage(invocation=_invocation(self.call)))
        try:
            await self._ended.wait()
        except asyncio.CancelledError:
            await self._abort(self.call.interruption or _STOPPED)
            raise
        finally:
            for asking in self._asking.values():
                asking.cancel()
        if isinstance(self._ending, SubstrateError):
            raise self._ending
        assert self._ending is not None
        return self._ending

    def lose(self, how: str) -> None:
        """No report will be read. `how` follows the agent's name."""
        if self.sent:
            self._end(NoAnswer(f"{self._agent} {how} before it answered, so the tool may or may not have run."))
        else:
            self._end(NotDelivered(f"{self._agent} {how} before it was sent the call. Try again.", retry_after=1))
        self._send_abort(SubstrateError(Reason.PROVIDER_LOST, f"{self._agent} {how}."))

    def take_report(self, report: pb.Report, did: str) -> bool:
        """True if that was the agent's last word on it."""
        match report.WhichOneof("kind"):
            case "event":
                self._emit(report.event)
                return False
            case "questions":
                self._ask(report.questions)
                return False
            case "result":
                self._end(self._checked(report.result, did))
            case "error":
                self._end(reports.error_of(report.error, self._agent))
            case "stopped":
                self._confirmed = True
                self._end(NoAnswer(f"{self._agent} stopped the tool, which may or may not have had its effect."))
            case _:
                return False
        return True

    async def _abort(self, why: SubstrateError) -> None:
        self._abandoned = True
        if isinstance(self._ending, dict):
            self.call.answered_late(self._ending)
        if self.ended:
            return
        self._send_abort(why)
        if why.reason in (Reason.CANCELLED, Reason.UNANSWERED):  # after any other, the call is unknown regardless
            try:
                await asyncio.wait_for(self._ended.wait(), _STOP_SECONDS)
            except TimeoutError:
                return
            if self._confirmed or isinstance(self._ending, NotDelivered):
                self.call.confirm_cancelled()

    def _end(self, ending: JsonObject | SubstrateError) -> None:
        if not self.ended:
            self._ending = ending
            self._ended.set()
            if self._abandoned and isinstance(ending, dict):
                self.call.answered_late(ending)

    def _checked(self, result: pb.ToolResult, did: str) -> JsonObject | SubstrateError:
        record = self.call.record
        try:
            return reports.result_of(result, did, record.broker, record.id, record.salt)
        except ValueError as fault:
            message = f"{record.tool} ran, but its result is rejected: {fault}."
            error = SubstrateError(Reason.PROVIDER_ERROR, message, {"ran": True})
        log.warning("%s", error.message)
        self._send_abort(error)
        return error

    def _emit(self, reported: pb.Event) -> None:
        try:
            event = reports.event_of(reported)
        except ValueError as fault:
            log.warning("An event of %s is dropped: %s", self.call.record.tool, fault)
        else:
            self.call.emit(event.kind, event.data)

    def _ask(self, questions: pb.Questions) -> None:
        earlier = self._asking.get(questions.round)
        if earlier and not questions.requests:
            earlier.cancel()
        elif earlier or len(self._asking) >= MOST_ROUNDS or self._abandoned:
            self._decline(questions.round, Unanswered("The call has ended, or has used that round or all of them."))
        else:
            self._asking[questions.round] = asyncio.create_task(self._relay(questions))

    async def _relay(self, questions: pb.Questions) -> None:
        try:
            responses = strictjson.dump(dict(await self.call.ask(reports.requests_of(questions))))
        except ValueError as fault:
            self._decline(questions.round, Unanswered(f"The request for input is rejected: {fault}."))
        except SubstrateError as error:
            self._decline(questions.round, error)
        else:
            self._send(
                pb.BrokerMessage(answers=pb.Answers(id=self.call.id, round=questions.round, responses=responses))
            )

    def _decline(self, round: int, why: SubstrateError) -> None:
        self._send(pb.BrokerMessage(answers=pb.Answers(id=self.call.id, round=round, error=wire.error_to_wire(why))))

    def _send_abort(self, why: SubstrateError) -> None:
        self._send(pb.BrokerMessage(abort=pb.Abort(id=self.call.id, why=wire.error_to_wire(why))))


def _invocation(call: LiveCall) -> pb.Invocation:
    # The agent takes this key for the broker's word, so no caller may set it.
    meta = {key: value for key, value in call.meta.items() if key != CALLER}
    meta |= {CALLER: call.caller.behind} if call.caller.behind else {}
    return pb.Invocation(
        id=call.id,
        caller=call.agent,
        tool=call.tool,
        arguments=strictjson.dump(call.arguments),
        meta=strictjson.dump(meta) if meta else None,
        traceparent=call.traceparent,
        timeout_ms=round(min(call.time_left * 1000, 2**32 - 1)),
        salt=call.record.salt,
    )
