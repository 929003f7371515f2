"""The ids that a caller knows, and those that a wrapped agent knows in their place. No I/O.

The agent sees all callers as one client, and would show any task or context to whoever names it. So no caller's id of a
task or a context reaches it as it is.
"""

import re
from collections.abc import Mapping
from hashlib import sha256
from uuid import UUID

from a2a.types import Message, StreamResponse

from substrate.base import strictjson
from substrate_adapters.a2a import tasks

_PREFIXED = re.compile(r"[0-9a-f]{16}~")


class Aliases:
    def __init__(self, *owner: str) -> None:
        """`owner` tells this caller from any other that the agent may have, at this broker or another."""
        self.remote_tasks: Mapping[str, str] = {}
        self._owner = owner
        self._prefix = f"{sha256(strictjson.dump(owner)).hexdigest()[:16]}~"

    def context_for(self, conversation: str) -> str:
        """For one that the caller has named itself, and that the agent has not heard of."""
        return str(UUID(bytes=sha256(strictjson.dump([*self._owner, conversation])).digest()[:16], version=4))

    def message_id(self, own: str, *, is_anothers: bool) -> str:
        """An agent may take a second message with one id for a repeat, and give it the answer to the first."""
        return self._prefix + own if is_anothers or _PREFIXED.match(own) else own

    def refer(self, message: Message) -> None:
        """A task that is not the caller's gets an id that the agent knows nothing by."""
        message.reference_task_ids[:] = [
            self.remote_tasks.get(own, self._prefix + own) for own in message.reference_task_ids
        ]

    def restore(self, update: StreamResponse, task_id: str, context_id: str) -> None:
        """Give an update from the agent the caller's ids."""
        tasks.set_ids(update, task_id, context_id)
        own: dict[str, str] | None = None
        for message in tasks.messages_in(update):
            message.message_id = message.message_id.removeprefix(self._prefix)
            message.task_id, message.context_id = message.task_id and task_id, message.context_id and context_id
            if referred := message.reference_task_ids:
                own = own or {remote: ours for ours, remote in self.remote_tasks.items()}
                referred[:] = [own.get(remote, remote.removeprefix(self._prefix)) for remote in referred]
