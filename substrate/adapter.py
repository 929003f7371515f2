"""Everything that an adapter may use. docs/adapters.md shows how to write one."""

from substrate import questions, strictjson, textfile
from substrate.agents.agent import Agent, Caller
from substrate.agents.delegation import check_grant
from substrate.agents.roster import Roster
from substrate.backoff import Backoff
from substrate.call import Call, Event, State, text_of
from substrate.calls import lookup as call_lookup
from substrate.calls.following import Follow
from substrate.calls.gateway import Gateway
from substrate.cli.options import with_session
from substrate.cli.output import console, print_json, print_table, remark, say
from substrate.cli.session import Session
from substrate.cli.site import config_path, is_running
from substrate.cli.wrapping import add_provider, pairs
from substrate.client.doors import IDENTITY, Doorway, check_url, door_is_off, find_door
from substrate.client.target import Credential, Target
from substrate.clock import new_id, now_ms, rfc3339
from substrate.cluster.queue import Item, Queue
from substrate.cluster.replicas import Replica
from substrate.config.edit import edit_config
from substrate.config.headers import HEADER_NAME, header_fault
from substrate.config.include import Include, Included, IncludeReader
from substrate.config.load import load_config
from substrate.config.model import Config
from substrate.config.secrets import HIDDEN, Secrets, in_command, in_request
from substrate.config.source import KeyPath, Source
from substrate.config.types import Did, Duration, FilePath, Name, Pattern, Section, Size, Text
from substrate.config.variables import UnsetVariable, escape, expand, expand_key, read_env_file
from substrate.connected.definitions import MOST_TOOLS, fault_of, tidied
from substrate.connected.reports import tool_result_in
from substrate.daemon.keys import key_at
from substrate.envelope import Draft
from substrate.errors import Reason, SubstrateError, internal_error
from substrate.functions.described import Function, LoadError, describe
from substrate.functions.provider import FunctionsProvider
from substrate.home import Home
from substrate.lineage import Lineage
from substrate.marker import ToolError, ToolMarks, marks_of
from substrate.names import fit_name, suggestion
from substrate.oidc.discovery import issuer_metadata, same_issuer
from substrate.oidc.settings import SCOPE, HttpsUrl, Scopes
from substrate.outgoing.exchange import Fetched, NotConnected, Oversized, Streamed
from substrate.outgoing.guard import Guard
from substrate.outgoing.url import Origin, Url
from substrate.providers import methods
from substrate.providers.adapters import Adapter, AsgiApp, Host, Lack, ProviderPlan
from substrate.providers.base import (
    DEPTH,
    PINNED,
    Invocation,
    NoAnswer,
    NotDelivered,
    Notice,
    Provider,
    ProviderState,
    ProviderStatus,
    Tool,
    Verbatim,
)
from substrate.providers.builtin import BuiltinCall, Kind, builtin
from substrate.providers.entries import EntriesAdapter
from substrate.providers.typed import TypedFunction, result_of
from substrate.providers.unusable import UnusableProvider
from substrate.providers.view import Offer, View
from substrate.questions import Questions, Unanswered
from substrate.receipt import Receipt
from substrate.schema import Schema
from substrate.store import Reader, Store, Transaction
from substrate.strictjson import JsonObject
from substrate.tasks import Tasks
from substrate.textfile import read_text
from substrate.tracecontext import traceparent_or_none
from substrate.units import format_duration, format_size
from substrate.vault import Kept, Label, Vault
from substrate.version import __version__

__all__ = [
    "DEPTH",
    "HEADER_NAME",
    "HIDDEN",
    "IDENTITY",
    "MOST_TOOLS",
    "PINNED",
    "SCOPE",
    "Adapter",
    "Agent",
    "AsgiApp",
    "Backoff",
    "BuiltinCall",
    "Call",
    "Caller",
    "Config",
    "Credential",
    "Did",
    "Doorway",
    "Draft",
    "Duration",
    "EntriesAdapter",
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
    "Item",
    "JsonObject",
    "Kept",
    "KeyPath",
    "Kind",
    "Label",
    "Lack",
    "Lineage",
    "LoadError",
    "Name",
    "NoAnswer",
    "NotConnected",
    "NotDelivered",
    "Notice",
    "Offer",
    "Origin",
    "Oversized",
    "Pattern",
    "Provider",
    "ProviderPlan",
    "ProviderState",
    "ProviderStatus",
    "Questions",
    "Queue",
    "Reader",
    "Reason",
    "Receipt",
    "Replica",
    "Roster",
    "Schema",
    "Scopes",
    "Secrets",
    "Section",
    "Session",
    "Size",
    "Source",
    "State",
    "Store",
    "Streamed",
    "SubstrateError",
    "Target",
    "Tasks",
    "Text",
    "Tool",
    "ToolError",
    "ToolMarks",
    "Transaction",
    "TypedFunction",
    "Unanswered",
    "UnsetVariable",
    "UnusableProvider",
    "Url",
    "Vault",
    "Verbatim",
    "View",
    "__version__",
    "add_provider",
    "builtin",
    "call_lookup",
    "check_grant",
    "check_url",
    "config_path",
    "console",
    "describe",
    "door_is_off",
    "edit_config",
    "escape",
    "expand",
    "expand_key",
    "fault_of",
    "find_door",
    "fit_name",
    "format_duration",
    "format_size",
    "header_fault",
    "in_command",
    "in_request",
    "internal_error",
    "is_running",
    "issuer_metadata",
    "key_at",
    "load_config",
    "marks_of",
    "methods",
    "new_id",
    "now_ms",
    "pairs",
    "print_json",
    "print_table",
    "questions",
    "read_env_file",
    "read_text",
    "remark",
    "result_of",
    "rfc3339",
    "same_issuer",
    "say",
    "strictjson",
    "suggestion",
    "text_of",
    "textfile",
    "tidied",
    "tool_result_in",
    "traceparent_or_none",
    "with_session",
]
