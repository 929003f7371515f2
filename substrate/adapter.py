"""Everything that an adapter may use. docs/adapters.md shows how to write one."""

from substrate import strictjson, textfile
from substrate.agents.agent import Caller
from substrate.call import Call, Event, State
from substrate.calls.gateway import Follow, Gateway
from substrate.cli.output import console, print_json, remark, say
from substrate.cli.session import Session, with_session
from substrate.config.edit import edit_config
from substrate.config.include import Include, Included, IncludeReader
from substrate.config.load import load_config
from substrate.config.model import Config
from substrate.config.source import KeyPath, Source
from substrate.config.types import Duration, FilePath, Section, Size, Text
from substrate.config.variables import UnsetVariable, escape, expand, read_env_file
from substrate.daemon.keys import key_at
from substrate.envelope import Draft
from substrate.errors import Reason, SubstrateError
from substrate.home import Home
from substrate.marker import ToolError, ToolMarks, marks_of
from substrate.names import fit_name, suggestion
from substrate.providers.adapters import Adapter, AsgiApp, Host, ProviderPlan
from substrate.providers.base import (
    Invocation,
    NoAnswer,
    NotDelivered,
    Provider,
    ProviderState,
    ProviderStatus,
    Tool,
)
from substrate.providers.typed import TypedFunction
from substrate.strictjson import JsonObject
from substrate.tasks import Tasks
from substrate.textfile import read_text
from substrate.units import format_duration, format_size
from substrate.version import __version__

__all__ = [
    "Adapter",
    "AsgiApp",
    "Call",
    "Caller",
    "Config",
    "Draft",
    "Duration",
    "Event",
    "FilePath",
    "Follow",
    "Gateway",
    "Home",
    "Host",
    "Include",
    "IncludeReader",
    "Included",
    "Invocation",
    "JsonObject",
    "KeyPath",
    "NoAnswer",
    "NotDelivered",
    "Provider",
    "ProviderPlan",
    "ProviderState",
    "ProviderStatus",
    "Reason",
    "Section",
    "Session",
    "Size",
    "Source",
    "State",
    "SubstrateError",
    "Tasks",
    "Text",
    "Tool",
    "ToolError",
    "ToolMarks",
    "TypedFunction",
    "UnsetVariable",
    "__version__",
    "console",
    "edit_config",
    "escape",
    "expand",
    "fit_name",
    "format_duration",
    "format_size",
    "key_at",
    "load_config",
    "marks_of",
    "print_json",
    "read_env_file",
    "read_text",
    "remark",
    "say",
    "strictjson",
    "suggestion",
    "textfile",
    "with_session",
]
