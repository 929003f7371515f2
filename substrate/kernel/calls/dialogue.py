"""The questions that a running call's tool puts to its caller, a round at a time."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

from substrate.base.background import logged
from substrate.base.strictjson import JsonObject
from substrate.kernel.calls import rows
from substrate.model.questions import Questions, Unanswered
from substrate.store import Transaction

if TYPE_CHECKING:
    from substrate.kernel.calls.live import LiveCall

MOST_ROUNDS = 100

Answer: TypeAlias = Mapping[str, JsonObject] | Unanswered


class Dialogue:
    """It sets the call's `questions` while a round is open. A call has one only once its tool has asked."""

    def __init__(self, call: LiveCall, earlier: Questions | None = None) -> None:
        """`earlier` is a resumed call's last round, which the caller can answer before the provider asks again."""
        self.rounds = earlier.round if earlier else 0
        self.turn = asyncio.Lock()
        self._call = call
        self._earlier = earlier
        self._answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()

    async def ask(self, requests: Mapping[str, JsonObject]) -> Mapping[str, JsonObject]:
        call = self._call
        async with self.turn:
            if not call.with_provider or self.rounds == MOST_ROUNDS:
                raise Unanswered(f"The call has ended, or has asked for input {MOST_ROUNDS} times.")
            earlier, self._earlier = self._earlier, None
            stands = earlier and earlier.requests == requests and (call.questions or self._answer.done())
            if not stands:
                self.rounds, call.questions = self.rounds + 1, None
                self._answer = asyncio.get_running_loop().create_future()
            with call.waiting_for_people("asked for input"):
                if not stands:
                    await self._publish(Questions(self.rounds, requests))
                answer = await self._answer
        if isinstance(answer, Unanswered):
            raise answer
        return answer

    def answer(self, round: int, answer: Answer) -> None:
        if round == self.rounds and not self._answer.done():
            self._call.questions = None
            self._answer.set_result(answer)

    def progressed(self) -> None:
        if self._earlier:  # the tool has gone on without the answer
            self.withdraw()

    def withdraw(self) -> None:
        call = self._call
        if call.questions and call.with_provider:
            close = partial(rows.close_round, call_id=call.id, round=call.questions.round)
            call.services.spawn(logged(call.services.store.write(close)))
        call.questions = None

    async def _publish(self, questions: Questions) -> None:
        call, asked = self._call, {"round": questions.round, "requests": questions.requests}
        if not call.events.add("input_required", asked, call.request.config.settings.caps.result):
            raise Unanswered("The tool's request for input is not JSON, or is larger than caps.result.")
        await call.events.written()

        async def write(tx: Transaction) -> None:
            await rows.open_round(tx, call.id, questions.round)
            if call.resume_by is not None:  # the timeout rests from here on
                await call.save(tx)

        await call.services.store.write(write)
        if call.stopping:
            call.questions = questions if call.resume_by is not None else None
            call.let_go(call.stopping)
        elif not self._answer.done() and not call.cancelled:
            call.questions = questions
            call.wake_followers()
