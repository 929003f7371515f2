"""Everything that an adapter may use. docs/internals/adapters.md shows how to write one.

The names in `__all__` keep working in later releases, as docs/reference/compatibility.md sets out.
"""

from substrate.base.errors import Reason, SubstrateError
from substrate.base.home import Home
from substrate.base.strictjson import JsonObject
from substrate.config.model import Config
from substrate.config.secrets import Secrets
from substrate.config.types import Duration, FilePath, Name, Section, Setting, Size, Text
from substrate.kernel.adapter import Adapter, Lack
from substrate.kernel.agents.agent import Caller
from substrate.kernel.calls.gateway import Gateway
from substrate.kernel.calls.request import Request
from substrate.kernel.calls.route import Check, Route
from substrate.kernel.feature import AsgiApp, Host
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin
from substrate.kernel.providers.plan import ProviderPlan, UnusableProvider
from substrate.model.call import Call, Event, State
from substrate.model.envelope import Draft
from substrate.model.marker import ToolError
from substrate.model.provider import (
    Invocation,
    NoAnswer,
    NotDelivered,
    Notice,
    Provider,
    ProviderState,
    ProviderStatus,
    Suspended,
    Tool,
)
from substrate.model.questions import Unanswered
from substrate.model.typed import result_of
from substrate.version import __version__

__all__ = [
    "Adapter",
    "AsgiApp",
    "BuiltinCall",
    "Call",
    "Caller",
    "Check",
    "Config",
    "Draft",
    "Duration",
    "Event",
    "FilePath",
    "Gateway",
    "Home",
    "Host",
    "Invocation",
    "JsonObject",
    "Kind",
    "Lack",
    "Name",
    "NoAnswer",
    "NotDelivered",
    "Notice",
    "Provider",
    "ProviderPlan",
    "ProviderState",
    "ProviderStatus",
    "Reason",
    "Request",
    "Route",
    "Secrets",
    "Section",
    "Setting",
    "Size",
    "State",
    "SubstrateError",
    "Suspended",
    "Text",
    "Tool",
    "ToolError",
    "Unanswered",
    "UnusableProvider",
    "__version__",
    "builtin",
    "result_of",
]
