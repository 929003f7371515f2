"""Tools whose defaults matter to a guard."""

from typing import Any

from pydantic import BaseModel

import substrate


class Copy(BaseModel):
    path: str
    overwrite: bool = True


@substrate.tool
def delete(path: str, recursive: bool = True, note: str | None = None) -> str:
    return f"deleted {path}"


@substrate.tool
def copy(files: list[Copy], mode: str = "fast") -> int:
    return len(files)


@substrate.tool
def share(account: Any) -> str:
    return f"shared with {account}"
