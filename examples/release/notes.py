"""Writes a changelog's next section from what `git_log` gives."""

import re
from itertools import takewhile
from typing import Any

import substrate


@substrate.tool
def draft(version: str, log: str, changelog: str) -> dict[str, Any]:
    """Put the subjects of the commits since the last release above the changelog's newest section."""
    subjects = re.findall(r"^Date: .*\nMessage: (.*)", log, re.MULTILINE)
    changes = list(takewhile(lambda subject: not re.fullmatch(r"Release [\d.]+", subject), subjects))
    if not changes:
        raise substrate.ToolError("Nothing has been committed since the last release.")
    if f"## {version}" in changelog.splitlines():
        raise substrate.ToolError(f"The changelog has {version} already.")
    section = f"## {version}\n\n" + "".join(f"- {change}\n" for change in changes)
    title, *older = re.split(r"^(?=## )", changelog, maxsplit=1, flags=re.MULTILINE)
    parts = [title.strip() or "# Changelog", section.strip(), *map(str.strip, older)]
    return {"changes": changes, "changelog": "\n\n".join(parts) + "\n"}
