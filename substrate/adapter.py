"""Everything that an adapter may use. docs/adapters.md shows how to write one."""

from substrate import questions, strictjson, textfile
from substrate.agents.agent import Caller
from substrate.call import Call, Event, State
from substrate.calls.following import Follow
from substrate.calls.gateway import Gateway
from substrate.cli.output import console, print_json, remark, say
from substrate.cli.session import Session, with_session
from substrate.client.doors import IDENTITY, Doorway, check_url, door_is_off, find_door
from substrate.client.target import Credential, Target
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
from substrate.functions.described import Function, LoadError, describe
from substrate.functions.provider import FunctionsProvider
from substrate.home import Home
from substrate.marker import ToolError, ToolMarks, marks_of
from substrate.names import fit_name, suggestion
from substrate.oidc.discovery import issuer_metadata, same_issuer
from substrate.oidc.settings import SCOPE, HttpsUrl, Scopes
from substrate.outgoing.exchange import Fetched
from substrate.outgoing.guard import Guard
from substrate.outgoing.url import Origin, Url
from substrate.providers import methods
from substrate.providers.adapters import Adapter, AsgiApp, Host, ProviderPlan
from substrate.providers.base import (
    PINNED,
    Invocation,
    NoAnswer,
    NotDelivered,
    Notice,
    Provider,
    ProviderState,
    ProviderStatus,
    Tool,
)
from substrate.providers.builtin import BuiltinCall, Kind, builtin
from substrate.providers.typed import TypedFunction
from substrate.providers.view import Offer, View
from substrate.questions import Questions, Unanswered
from substrate.strictjson import JsonObject
from substrate.tasks import Tasks
from substrate.textfile import read_text
from substrate.units import format_duration, format_size
from substrate.vault import Kept, Label, Vault
from substrate.version import __version__

__all__ = [
    "IDENTITY",
    "PINNED",
    "SCOPE",
    "Adapter",
    "AsgiApp",
    "BuiltinCall",
    "Call",
    "Caller",
    "Config",
    "Credential",
    "Doorway",
    "Draft",
    "Duration",
    "Event",
    "Fetched",
    "FilePath",
    "Follow",
    "Function",
    "FunctionsProvider",
    "Gateway",
    "Guard",
    "Home",
    "Host",
    "HttpsUrl",
    "Include",
    "IncludeReader",
    "Included",
    "Invocation",
    "JsonObject",
    "Kept",
    "KeyPath",
    "Kind",
    "Label",
    "LoadError",
    "NoAnswer",
    "NotDelivered",
    "Notice",
    "Offer",
    "Origin",
    "Provider",
    "ProviderPlan",
    "ProviderState",
    "ProviderStatus",
    "Questions",
    "Reason",
    "Scopes",
    "Section",
    "Session",
    "Size",
    "Source",
    "State",
    "SubstrateError",
    "Target",
    "Tasks",
    "Text",
    "Tool",
    "ToolError",
    "ToolMarks",
    "TypedFunction",
    "Unanswered",
    "UnsetVariable",
    "Url",
    "Vault",
    "View",
    "__version__",
    "builtin",
    "check_url",
    "console",
    "describe",
    "door_is_off",
    "edit_config",
    "escape",
    "expand",
    "find_door",
    "fit_name",
    "format_duration",
    "format_size",
    "issuer_metadata",
    "key_at",
    "load_config",
    "marks_of",
    "methods",
    "print_json",
    "questions",
    "read_env_file",
    "read_text",
    "remark",
    "same_issuer",
    "say",
    "strictjson",
    "suggestion",
    "textfile",
    "with_session",
]
