"""Whom an errand is run for. The two kinds are in `toolcall` and `turn`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from a2a.types import CancelTaskRequest, SendMessageRequest, StreamResponse

from substrate.adapter import Invocation, JsonObject, NoAnswer, SubstrateError
from substrate.store import Transaction
from substrate_adapters.a2a import parts
from substrate_adapters.a2a.agents.entry import Remote
from substrate_adapters.a2a.agents.link import Fault
from substrate_adapters.a2a.agents.pieces import Pieces
from substrate_adapters.a2a.agents.task import RemoteTask

Opening = SendMessageRequest | CancelTaskRequest | None
"""What an errand begins with. None only follows the task."""


class Audience(ABC):
    """It gives the errand its messages, is told what becomes of the task, and makes the call's result."""

    def __init__(self, name: str, remote: Remote, invocation: Invocation, address: str) -> None:
        """`address` stands for the agent's `url`."""
        self._address = address
        self.task = RemoteTask()
        self.extensions: Sequence[str] = ()
        """Those that every request asks for."""
        self.activated: list[str] = []
        self.name = name
        self.remote = remote
        self.invocation = invocation
        self.pieces = Pieces(remote.secrets, invocation, self.hear)

    @property
    def is_a2a(self) -> bool:
        """Whether it is given the task itself, which is then fetched once more at the end for its history."""
        return False

    @property
    def task_name(self) -> str:
        """The same in all calls about one caller's task. The agent's own id may be another caller's too."""
        return self.invocation.id

    @property
    def wants_stream(self) -> bool:
        """Whether its messages are sent for a stream of answers, where the agent can give one."""
        return True

    @property
    def has_touched_task(self) -> bool:
        """False for as long as the task is not this call's to cancel."""
        return True

    @abstractmethod
    async def prepare(self) -> Opening:
        """Find the caller's context and task, and set `task`. Nothing has been sent yet."""

    def handle(self) -> JsonObject:
        """What `take_up` needs, on any node and after a restart. It is stored whenever it changes."""
        task = self.task
        return {"address": self._address, "task": task.id, "context": task.context_id, "answered": task.answered}

    def take_up(self, handle: JsonObject) -> None:
        """In place of `prepare`, for a call that is resumed."""
        if handle["address"] != self._address:
            raise NoAnswer(f"{self.name} has another `url` now, so its task may or may not have been done.")
        self.task = RemoteTask(handle["context"], handle["task"], handle["answered"])

    async def recall(self) -> None:  # noqa: B027
        """After `take_up`: read whatever else it needs from the store."""

    async def keep(self, tx: Transaction) -> None:  # noqa: B027
        """Store what is known of the task. It is called before the first update is told, and at the end."""

    def tell(self, update: StreamResponse) -> None:
        """News of the task, which has been applied to it."""
        self.pieces.tell(update)

    @abstractmethod
    def hear(self, update: StreamResponse | None) -> None:
        """What was told, once it is safe to pass on. None stands for an update that never will be."""

    @abstractmethod
    async def answer(self) -> SendMessageRequest | None:
        """The reply to the task's request for input, or None if that ends this call. May raise `Unanswered`."""

    @abstractmethod
    async def patience(self) -> None:
        """Return when the call is to wait no longer for the task to be authorised."""

    @abstractmethod
    async def conclude(self) -> JsonObject:
        """The result of a call whose task has ended, or waits."""

    @abstractmethod
    def result(self) -> JsonObject:
        """Of a task that has ended."""

    def error(self, fault: Fault | None) -> SubstrateError | None:
        """The call's error, where this audience has its own for an errand that has ended so."""
        return None

    async def broke_off(self, error: BaseException) -> None:  # noqa: B027
        """The call ends without a result."""

    def check_known(self) -> None:
        if self.task.in_doubt:
            raise NoAnswer(f"The agent {self.name} does not know whether the work was done. {self.last_words()}")

    def last_words(self) -> str:
        return self.remote.secrets.hide(parts.text_in(self.task.status.message.parts))[:1000]
