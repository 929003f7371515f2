"""Substrate gives AI agents signed identities and lets them reach each other and their tools across protocols.

    callers --> door --> envelope --> route --> call --> provider
                                        |         |
                                     store and ledger

agent       Anyone with an identity: a stable name, a current DID, groups and rights.  (`kernel.agents`)
envelope    A signed header and a body. Everything that an agent does is one.  (`model.envelope`)
tool        Anything callable, named `provider.tool`. Substrate's own features are tools too.
door        Turns an outside protocol's request into an envelope. It decides nothing.  (`doors`, adapters)
route       The checks and stages that apply to one agent's calls of one tool.  (`kernel.calls.route`)
call        The durable record of one envelope sent to a tool, and its outcome.  (`kernel.calls`)
provider    Offers tools. It never sees a call that the checks have not admitted.  (`kernel.providers`, adapters)
receipt     The broker's signed statement of one outcome.  (`model.receipt`)
ledger      The append-only Merkle log of receipts.  (`kernel.ledger`)
feature     Anything else: it adds checks, tools, tables or doors.  (`kernel.feature`)

Importing this package loads nothing. Each of its names is loaded when it is first used.
"""

from substrate.version import __version__

TYPE_CHECKING = False  # `substrate stdio` has no time to import `typing`
if TYPE_CHECKING:
    from substrate.base.errors import Reason, SubstrateError
    from substrate.client.asynchronous import AsyncClient
    from substrate.client.blocking import Client, Conversation, Conversations, Memory, Message, Turn
    from substrate.client.conversations import AsyncConversation, AsyncConversations, AsyncTurn, Outcome
    from substrate.client.memory import AsyncMemory, Change, Entry, KeyInfo, Lease
    from substrate.client.message import AsyncMessage
    from substrate.client.transport import Info
    from substrate.daemon.embedded import AsyncBroker, Broker
    from substrate.features.conversations.transcript import verify_transcript
    from substrate.features.workflows.builder import Ref, Steps, Workflow
    from substrate.model.call import Call, CallError, Event, State
    from substrate.model.marker import ToolError, tool
    from substrate.model.provider import Invocation
    from substrate.model.questions import Questions, Unanswered
    from substrate.model.receipt import Receipt
    from substrate_identity import Grant, Key, load_key, save_key

__all__ = [
    "AsyncBroker",
    "AsyncClient",
    "AsyncConversation",
    "AsyncConversations",
    "AsyncMemory",
    "AsyncMessage",
    "AsyncTurn",
    "Broker",
    "Call",
    "CallError",
    "Change",
    "Client",
    "Conversation",
    "Conversations",
    "Entry",
    "Event",
    "Grant",
    "Info",
    "Invocation",
    "Key",
    "KeyInfo",
    "Lease",
    "Memory",
    "Message",
    "Outcome",
    "Questions",
    "Reason",
    "Receipt",
    "Ref",
    "State",
    "Steps",
    "SubstrateError",
    "ToolError",
    "Turn",
    "Unanswered",
    "Workflow",
    "__version__",
    "load_key",
    "save_key",
    "tool",
    "verify_transcript",
]

_NAMES_BY_MODULE = {
    "substrate.model.call": ("Call", "CallError", "Event", "State"),
    "substrate.client.asynchronous": ("AsyncClient",),
    "substrate.client.blocking": ("Client", "Conversation", "Conversations", "Memory", "Message", "Turn"),
    "substrate.client.conversations": ("AsyncConversation", "AsyncConversations", "AsyncTurn", "Outcome"),
    "substrate.client.transport": ("Info",),
    "substrate.client.memory": ("AsyncMemory", "Change", "Entry", "KeyInfo", "Lease"),
    "substrate.client.message": ("AsyncMessage",),
    "substrate.features.conversations.transcript": ("verify_transcript",),
    "substrate.daemon.embedded": ("AsyncBroker", "Broker"),
    "substrate.base.errors": ("Reason", "SubstrateError"),
    "substrate.model.marker": ("ToolError", "tool"),
    "substrate.model.provider": ("Invocation",),
    "substrate.model.questions": ("Questions", "Unanswered"),
    "substrate.model.receipt": ("Receipt",),
    "substrate.features.workflows.builder": ("Ref", "Steps", "Workflow"),
    "substrate_identity": ("Grant", "Key", "load_key", "save_key"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                return globals().setdefault(name, getattr(import_module(module), name))
        raise AttributeError(f"module 'substrate' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
