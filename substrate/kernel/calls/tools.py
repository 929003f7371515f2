"""Tools for looking at calls, answering their questions and cancelling them."""

from base64 import b64encode
from dataclasses import asdict
from typing import Annotated, Any

from pydantic import BaseModel, Field

from substrate.base.clock import rfc3339
from substrate.base.errors import Reason, SubstrateError
from substrate.kernel.calls import rows
from substrate.kernel.calls.dialogue import MOST_ROUNDS
from substrate.kernel.calls.following import Follow
from substrate.kernel.calls.gateway import Gateway
from substrate.kernel.calls.recorder import Recorder
from substrate.kernel.calls.runner import Runner
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin
from substrate.model.call import Call, State


class CallView(BaseModel):
    """JSON that a hash covers is given as text, byte for byte as it is stored. Salt and signature are base64."""

    id: str
    agent: str
    tool: str
    state: State
    error: dict[str, Any] | None
    receipt: dict[str, Any] | None
    header: str | None
    signature: str | None
    salt: str
    body: str | None
    result: str | None
    late_result: str | None
    questions: dict[str, Any] | None


class RunningCall(BaseModel):
    id: str
    agent: str
    tool: str
    state: State
    started: str
    door: str


class RunningCalls(BaseModel):
    calls: list[RunningCall]


_CallId = Annotated[str, Field(description="The call's id.")]
_OnlyAgent = Annotated[str | None, Field(description="Only this agent's.")]
_Round = Annotated[int, Field(ge=1, le=MOST_ROUNDS, description="Which round of questions this answers.")]
_Responses = Annotated[dict[str, dict[str, Any]] | None, Field(description="MCP results, by the requests' keys.")]
_Declined = Annotated[dict[str, Any] | None, Field(description="A JSON-RPC error, in place of results.")]


class CallTools:
    def __init__(self, gateway: Gateway, recorder: Recorder, runner: Runner) -> None:
        self._gateway = gateway
        self._recorder = recorder
        self._runner = runner

    @builtin("substrate.call_get", Kind.QUERY, personal=True, behind_peers=True)
    async def get_own(self, call: BuiltinCall, id: _CallId, wait: bool = False) -> CallView:
        """Fetch one of your calls with its stored request and result. With `wait`, wait for it to end first."""
        return await self._view(await self._gateway.watch(call.caller, id, Follow(wait=wait)))

    @builtin("substrate.call_cancel", Kind.SIGNAL, personal=True, behind_peers=True)
    async def cancel_own(self, call: BuiltinCall, id: _CallId) -> CallView:
        """Cancel one of your calls. It ends as `unknown` unless the tool confirms that it stopped."""
        return _brief(await self._gateway.cancel(call.caller, id))

    @builtin("substrate.call_answer", Kind.CHANGE, personal=True, behind_peers=True)
    async def answer(
        self,
        call: BuiltinCall,
        id: _CallId,
        round: _Round,
        responses: _Responses = None,
        error: _Declined = None,
    ) -> None:
        """Answer the questions of one of your calls: MCP results under the requests' keys, or one JSON-RPC error."""
        try:
            await self._gateway.check_own(call.caller, id, call.tx)
        except SubstrateError as refusal:
            if refusal.reason == Reason.NOT_ALLOWED:  # it is the caller's, so nobody is left who could answer
                self._runner.cancel_soon(id, SubstrateError(Reason.CANCELLED, refusal.message))
            raise
        node = await rows.close_round(call.tx, id, round)
        if node is None:
            raise SubstrateError(Reason.CONFLICT, "The call is not waiting for that round. Watch it to see what it is.")
        answer = {"do": "answer", "round": round, "responses": responses, "error": error}
        await self._runner.instruct(call.tx, node, id, answer)

    @builtin("substrate.call_list", Kind.QUERY, personal=True, behind_peers=True)
    async def list_own(self, call: BuiltinCall) -> RunningCalls:
        """List your calls that have not ended."""
        return await self._list(call.agent, call.behind)

    @builtin("admin.call_get", Kind.QUERY)
    async def get_any(self, id: _CallId) -> CallView:
        """Fetch any agent's call with its stored request and result."""
        return await self._view(await self._find(id))

    @builtin("admin.call_cancel", Kind.ACTION)
    async def cancel_any(self, call: BuiltinCall, id: _CallId) -> CallView:
        """Cancel any agent's call."""
        await self._find(id)
        return _brief(await self._gateway.cancel_any(id, f"{call.agent} cancelled the call."))

    @builtin("admin.call_list", Kind.QUERY)
    async def list_all(self, agent: _OnlyAgent = None) -> RunningCalls:
        """List the calls that have not ended, of one agent or of all."""
        return await self._list(agent, None)

    async def _list(self, agent: str | None, behind: str | None) -> RunningCalls:
        running = await rows.running(self._recorder.store, agent, behind)
        return RunningCalls(
            calls=[
                RunningCall(id=id, agent=agent, tool=tool, state=state, started=rfc3339(started_ms), door=door)
                for id, agent, tool, state, started_ms, door in running
            ]
        )

    async def _find(self, call_id: str) -> Call:
        call = await self._recorder.load(call_id)
        if call is None:
            raise SubstrateError(Reason.NOT_FOUND, "No call has that id. `substrate audit log` shows the ids.")
        return call

    async def _view(self, call: Call) -> CallView:
        return _described(call, call.result_bytes, await rows.load_kept(self._recorder.store, call.id))


def _brief(call: Call) -> CallView:
    """For the answer to a cancel, which may be recorded and should not store the other call's content again."""
    return _described(call, None, rows.Kept())


def _described(call: Call, result: bytes | None, kept: rows.Kept) -> CallView:
    return CallView(
        id=call.id,
        agent=call.agent,
        tool=call.tool,
        state=call.state,
        error=call.error.to_json() if call.error else None,
        receipt=call.receipt.to_json() if call.receipt else None,
        header=_text(kept.header),
        signature=b64encode(kept.signature).decode() if kept.signature else None,
        salt=b64encode(call.salt).decode(),
        body=_text(kept.body),
        result=_text(result),
        late_result=_text(kept.late_result),
        questions=call.questions and asdict(call.questions),
    )


def _text(stored: bytes | None) -> str | None:
    return None if stored is None else stored.decode()
