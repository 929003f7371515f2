"""Keeps a credential, or what a filter looks for, from getting out in pieces that are each harmless.

An agent streams text as the chunks of an artifact, or as one status message after another. An update that is withheld
here is not lost, since the call's result has the whole task, which `rejoin` makes fit to be searched.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby

from a2a.types import Artifact, Part, Role, StreamResponse, Task

from substrate.config.secrets import Secrets
from substrate.model.provider import Invocation
from substrate_adapters.a2a import tasks

_REMEMBERED = 4096
_LAG_SECONDS = 1


class ChunkScreen:
    """Under a filter no chunk is passed on, since any may begin a match, and status messages wait a moment for more."""

    def __init__(self, secrets: Secrets, invocation: Invocation, emit: Callable[[StreamResponse | None], None]) -> None:
        self._secrets = secrets
        self._invocation = invocation
        self._emit = emit
        self._tails: dict[str | None, str | None] = {}
        """The end of each artifact's text and, under None, of the status messages'. None once it is withheld."""
        self._lagging: deque[tuple[StreamResponse | None, asyncio.TimerHandle]] = deque()

    def report(self, given: StreamResponse) -> None:
        update = StreamResponse()
        update.CopyFrom(given)
        if not self.screen(update) and update.HasField("task"):
            del update.task.history[:]
        passing = [self._passes_on(artifact) for artifact in tasks.artifacts_in(update)]
        if not all(passing) and update.HasField("task"):
            del update.task.artifacts[:]
            self._pass(update)
        self._pass(update if all(passing) else None)

    def screen(self, update: StreamResponse) -> bool:
        """Whether the agent's messages can still be passed on, now that it has said this too."""
        return self._passes(None, _words(update))

    def flush(self) -> None:
        while self._lagging:
            self._release()

    def rejoin(self, whole: StreamResponse) -> None:
        """Join the pieces of a task or a message between which something may hide."""
        self.rejoin_artifacts(whole.task)
        for by_user, run in groupby(tasks.messages_in(whole), lambda message: message.role == Role.ROLE_USER):
            pieces = [part for message in run for part in message.parts]
            if not by_user and self._hides(list(map(_text, pieces))):
                _gather(pieces)

    def rejoin_artifacts(self, task: Task) -> None:
        for artifact in task.artifacts:
            if self._invocation.judged or self._hides(list(map(_text, artifact.parts))):
                whole = list(joined(artifact.parts))
                if self._hides(list(map(_text, whole))):
                    _gather(whole)
                del artifact.parts[:]
                artifact.parts.extend(whole)

    def _passes_on(self, artifact: Artifact) -> bool:
        return not self._invocation.filtered and self._passes(artifact.artifact_id, artifact.parts)

    def _passes(self, stream: str | None, pieces: Iterable[Part]) -> bool:
        if (tail := self._tails.get(stream, "")) is None:
            return False
        texts = [tail, *map(_text, pieces)]
        tail = "".join(texts)[-_REMEMBERED:]
        passes = len(texts) == 1 or not (self._secrets.may_go_on(tail) or self._hides(texts))
        self._tails[stream] = tail if passes else None
        return passes

    def _hides(self, pieces: Sequence[str]) -> bool:
        """Whether the whole has something that is not found in the pieces."""
        whole = "".join(pieces)
        if sum(map(bool, pieces)) < 2 or (masked := self._masked(whole)) == whole:
            return False
        return masked != "".join(map(self._masked, pieces))

    def _masked(self, text: str) -> str:
        return self._invocation.masked(self._secrets.screen(text))

    def _pass(self, update: StreamResponse | None) -> None:
        if self._invocation.filtered and (self._lagging or (update and _words(update))):
            self._lagging.append((update, asyncio.get_running_loop().call_later(_LAG_SECONDS, self._release)))
        else:
            self._let_out(update)

    def _release(self) -> None:
        update, timer = self._lagging.popleft()
        timer.cancel()
        self._let_out(update)

    def _let_out(self, update: StreamResponse | None) -> None:
        if update and self._tails.get(None, "") is None and _words(update):
            if update.HasField("message"):
                update = None
            else:
                (update.task if update.HasField("task") else update.status_update).status.ClearField("message")
        self._emit(update)


def joined(chunks: Iterable[Part]) -> Iterable[Part]:
    """Neighbouring pieces of one text, or of one named file, become one part, with the metadata of them all."""
    for (kind, _, filename), run in groupby(chunks, lambda p: (p.WhichOneof("content"), p.media_type, p.filename)):
        pieces, whole = list(run), Part()
        if kind != "text" and not (kind == "raw" and filename):
            yield from pieces
            continue
        for piece in pieces:
            whole.MergeFrom(piece)
        if kind == "text":
            whole.text = "".join(piece.text for piece in pieces)
        else:
            whole.raw = b"".join(piece.raw for piece in pieces)
        yield whole


def _gather(pieces: Sequence[Part]) -> None:
    """The first of these that has text is given that of them all."""
    having = [piece for piece in pieces if _text(piece)]
    for piece, text in zip(having, ["".join(map(_text, having)), *[""] * len(having)], strict=False):
        if piece.HasField("raw"):
            piece.raw = text.encode()
        else:
            piece.text = text


def _text(part: Part) -> str:
    try:
        return part.text or part.raw.decode()
    except UnicodeDecodeError:
        return ""


def _words(update: StreamResponse) -> list[Part]:
    messages = (message for message in tasks.messages_in(update) if message.role != Role.ROLE_USER)
    return [part for message in messages for part in message.parts if _text(part)]
