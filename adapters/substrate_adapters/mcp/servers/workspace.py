"""Which servers take a client's folder and variables, and what they take of them."""

import re
from pathlib import PurePath

from substrate.adapter import Caller
from substrate.base.network.proxies import Network
from substrate.model.clientsession import Workspace
from substrate_adapters.mcp.servers.entry import HANDED, Entry

FOLDER = "workspaceFolder"
TRIAL = "SUBSTRATE_TRIAL"
"""Set in the session in which `import` tries a server out."""

_BRIDGES_OWN = "SUBSTRATE_"
_UNEXPANDED = re.compile(r"\$\{.*\}")


def takes_workspace(entry: Entry) -> bool:
    """An environment can run code, which would undo the confinement that `user` or `launcher` asks for."""
    return entry.isolation == "per-session" and bool(entry.imported_for) and not (entry.user or entry.launcher)


def workspace_for(entry: Entry, caller: Caller) -> Workspace | None:
    allowed = takes_workspace(entry) and caller.principal in entry.imported_for
    return caller.session.workspace if allowed and caller.session else None


def project_in(workspace: Workspace) -> str:
    """What its tools are pinned for. A trial lacks the client's variables, so its tools may not be the client's."""
    return f"{workspace.folder} (at the import)" if TRIAL in workspace.environment else str(workspace.folder)


def own_variables(workspace: Workspace) -> dict[str, str]:
    """The client's variables, without those that it set for the bridge, which may hold the agent's credentials."""
    return {name: value for name, value in workspace.environment.items() if not name.startswith(_BRIDGES_OWN)}


def handed_values(workspace: Workspace) -> dict[str, str]:
    """What the client made of the entry's references. One that it left as it was counts only for want of another."""
    known = {FOLDER, f"{FOLDER}Basename", *own_variables(workspace)}
    handed = {name.removeprefix(HANDED): v for name, v in workspace.environment.items() if name.startswith(HANDED)}
    return {name: value for name, value in handed.items() if not (name in known and _UNEXPANDED.fullmatch(value))}


def network_of(workspace: Workspace) -> Network:
    """The client's proxies and certificates. One that passes on few variables hands them over as references."""
    handed = {name: value for name, value in handed_values(workspace).items() if not _UNEXPANDED.fullmatch(value)}
    return Network.of(own_variables(workspace) | handed)


def folder_variables(folder: str) -> dict[str, str]:
    return {FOLDER: folder, f"{FOLDER}Basename": PurePath(folder).name}
