"""One file for each client, as its users keep it, and the servers that each means."""

import json
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from substrate.adapter import Home
from substrate.daemon.config import load_config
from substrate_adapters.mcp.clients.includes import borrow
from substrate_adapters.mcp.servers.server import Unusable, resolve
from tests.adapters.mcp.upstream.support import SERVERS

SCRIPT = str(SERVERS / "unruly.py")
PROGRAM = json.dumps(sys.executable)
ARGS = json.dumps(["-S", SCRIPT])
TOKEN = "s3cret-from-the-environment"
LITERAL = "s3cret-written-out"
ENVIRONMENT = {"TOKEN": TOKEN, "MCP_INPUT_API_KEY": TOKEN}


@dataclass(frozen=True)
class Sample:
    """Each has a server `local`, whose TOKEN is a secret, and may have a disabled one, `off`."""

    client: str
    path: str
    template: str
    token: str = TOKEN
    call_timeout: float | None = None
    exclude_tools: tuple = ()

    @property
    def text(self):
        text = self.template.replace("PROGRAM", PROGRAM).replace("ARGS", ARGS).replace("WORDS", ARGS[1:-1])
        return text.replace("LITERAL", LITERAL)

    def write(self, folder, content=None):
        return write(folder / self.path, self.text if content is None else content)


def _alike(client, path, reference, settings, **meaning):
    template = """{
  "mcpServers": {
    "local": {
      "command": PROGRAM,
      "args": ARGS,
      "env": {"TOKEN": "REFERENCE", "PLACE": "café"},
      SETTINGS
    }
  }
}
"""
    return Sample(client, path, template.replace("REFERENCE", reference).replace("SETTINGS", settings), **meaning)


SAMPLES = {
    "claude-desktop": Sample(
        "claude-desktop",
        "Claude/claude_desktop_config.json",
        """{
  "globalShortcut": "Ctrl+Space",
  "mcpServers": {
    "local": {
      "command": PROGRAM,
      "args": ARGS,
      "env": {"TOKEN": "LITERAL", "PLACE": "café"}
    }
  }
}
""",
        token=LITERAL,
    ),
    "claude-code": Sample(
        "claude-code",
        ".mcp.json",
        """{
  "mcpServers": {
    "local": {
      "type": "stdio",
      "command": PROGRAM,
      "args": ARGS,
      "env": {"TOKEN": "${TOKEN}", "PLACE": "${NO_SUCH_PLACE:-café}"},
      "timeout": 1500
    }
  }
}
""",
        call_timeout=1.5,
    ),
    "claude-code-user": Sample(
        "claude-code",
        ".claude.json",
        """{
  "numStartups": 12,
  "projects": {
    "/": {
      "history": [{"display": "what does // mean in \\"mcpServers\\": {,}"}],
      "disabledMcpServers": ["off"],
      "mcpServers": {
        "local": {"command": PROGRAM, "args": ARGS, "env": {"TOKEN": "${TOKEN}", "PLACE": "café"}},
        "off": {"command": "false"}
      }
    }
  }
}""",
    ),
    "cursor": Sample(
        "cursor",
        ".cursor/mcp.json",
        """{
  "mcpServers": {
    "local": {
      "command": PROGRAM,
      "args": ARGS,
      "env": {"TOKEN": "${env:TOKEN}", "PLACE": "café"}
    }
  }
}
""",
    ),
    "vscode": Sample(
        "vscode",
        ".vscode/mcp.json",
        """// Shared with the team
{
\t"inputs": [{"type": "promptString", "id": "api-key", "password": true}],
\t"servers": {
\t\t/* Ours */
\t\t"local": {
\t\t\t"type": "stdio",
\t\t\t// Not the system's Python
\t\t\t"command": PROGRAM,
\t\t\t"args": ARGS,
\t\t\t"env": {"TOKEN": "${input:api-key}", "PLACE": "café",},
\t\t},
\t},
}
""",
    ),
    "vscode-settings": Sample(
        "vscode",
        ".vscode/settings.json",
        """{
    "editor.tabSize": 2, // Shared with the team
    "mcp": {
        "inputs": [{"type": "promptString", "id": "place", "default": "café"}],
        "servers": {
            "local": {"command": PROGRAM, "args": ARGS, "env": {"TOKEN": "${env:TOKEN}", "PLACE": "${input:place}"}}
        }
    }
}
""",
    ),
    "windsurf": Sample(
        "windsurf",
        "windsurf/mcp_config.json",
        """{
  "mcpServers": {
    "local": {
      "command": PROGRAM,
      "args": ARGS,
      "env": {"TOKEN": "${env:TOKEN}", "PLACE": "café"},
      "disabledTools": ["crash"]
    },
    "off": {"serverUrl": "http://127.0.0.1:9/mcp", "disabled": true}
  }
}
""",
        exclude_tools=("crash",),
    ),
    "gemini": Sample(
        "gemini",
        ".gemini/settings.json",
        """{
  "ui": {"theme": "GitHub"},
  "mcp": {"excluded": ["off"]},
  "mcpServers": {
    "local": {
      "command": PROGRAM,
      "args": ARGS,
      "env": {"TOKEN": "$TOKEN", "PLACE": "café"},
      "timeout": 30000,
      "trust": true,
      "excludeTools": ["crash"]
    },
    "off": {"httpUrl": "http://127.0.0.1:9/mcp"}
  }
}
""",
        call_timeout=30,
        exclude_tools=("crash",),
    ),
    "codex": Sample(
        "codex",
        ".codex/config.toml",
        """# Shared with the team
model = "o3"

[mcp_servers.local]
command = PROGRAM  # Not the system's Python
args = ARGS
env_vars = ["TOKEN", "NO_SUCH_VARIABLE"]
tool_timeout_sec = 45
disabled_tools = ["crash"]

[mcp_servers.local.env]
PLACE = "café"

# Out of order for now
[mcp_servers.off]
url = "http://127.0.0.1:9/mcp"
enabled = false
""",
        call_timeout=45,
        exclude_tools=("crash",),
    ),
    "zed": Sample(
        "zed",
        ".zed/settings.json",
        """// Shared with the team
{
  "context_server_timeout": 90,
  "context_servers": {
    "local": {
      "source": "custom",
      "command": PROGRAM,
      "args": ARGS,
      "env": {"TOKEN": "LITERAL", "PLACE": "café"},
    },
    "off": {"url": "http://127.0.0.1:9/mcp", "enabled": false},
  },
}
""",
        token=LITERAL,
        call_timeout=90,
    ),
    "zed-older": Sample(
        "zed",
        "zed/settings.json",
        """{
  "context_servers": {
    "local": {
      "command": {"path": PROGRAM, "args": ARGS, "env": {"TOKEN": "LITERAL", "PLACE": "café"}},
      "settings": {}
    }
  }
}
""",
        token=LITERAL,
    ),
    "opencode": Sample(
        "opencode",
        "opencode.jsonc",
        """{
  "$schema": "https://opencode.ai/config.json",
  // Shared with the team
  "mcp": {
    "local": {
      "type": "local",
      "command": [PROGRAM, WORDS],
      "environment": {"TOKEN": "{env:TOKEN}", "PLACE": "café"},
      "enabled": true,
    },
    "off": {"type": "remote", "url": "http://127.0.0.1:9/mcp", "enabled": false},
  },
}
""",
    ),
    "kilo": Sample(
        "kilo",
        ".kilo/kilo.json",
        """{
  "mcp": {
    "timeout": {"startup": 45000},
    "servers": {
      "local": {"type": "local", "command": [PROGRAM, WORDS], "environment": {"TOKEN": "{env:TOKEN}", "PLACE": "café"}}
    }
  }
}
""",
    ),
    "roo": _alike("roo", ".roo/mcp.json", "${env:TOKEN}", '"timeout": 90, "alwaysAllow": ["echo"]', call_timeout=90),
    "kilocode": _alike(
        "kilocode", ".kilocode/mcp.json", "${env:TOKEN}", '"disabledTools": ["crash"]', exclude_tools=("crash",)
    ),
    "cline": _alike(
        "cline",
        "Code/User/globalStorage/saoudrizwan.claude-dev/settings/cline_mcp_settings.json",
        "${env:TOKEN}",
        '"transportType": "stdio", "timeout": 60, "autoApprove": ["echo"]',
        call_timeout=60,
    ),
    "kiro": _alike(
        "kiro", ".kiro/settings/mcp.json", "${TOKEN}", '"disabledTools": ["crash"]', exclude_tools=("crash",)
    ),
    "amazon-q": _alike("amazon-q", ".amazonq/mcp.json", "${env:TOKEN}", '"timeout": 120000', call_timeout=120),
    "copilot": _alike("copilot", ".copilot/mcp-config.json", "$TOKEN", '"type": "local", "tools": ["*"]'),
    "qwen": _alike("qwen", ".qwen/settings.json", "$TOKEN", '"trust": true', call_timeout=600),
}
BY_PLACE_ALONE = {
    "claude-code",
    "cursor",
    "windsurf",
    "kilo",
    "roo",
    "kilocode",
    "cline",
    "kiro",
    "amazon-q",
    "copilot",
    "qwen",
}
"""The samples whose content could as well be another client's."""


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = content if isinstance(content, str | bytes) else json.dumps(content, indent=2)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def servers_in(path, environment=ENVIRONMENT):
    """What a broker would make of each included server: a `Server`, an `Unusable`, or None if it is disabled."""
    config = load_config(path)
    borrowed, _ = borrow(config, Home(Path(path.parent, "home")))
    resolved = {
        one.server.name: one.entry
        if isinstance(one.entry, Unusable)
        else resolve(one.entry, config.folder, environment)
        for one in borrowed
    }
    return resolved | {one.server.name: None for one in borrowed if one.server.disabled}


def anywhere(servers):
    """Without what depends on the file's place."""
    return {name: s and replace(s, target=replace(s.target, cwd=None)) for name, s in servers.items()}


def token_of_local(client):
    """As the server's process has it. In an answer it is hidden."""
    return psutil.Process(client.call("local.whoami", {}).value["pid"]).environ()["TOKEN"]
