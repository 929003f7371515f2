"""Tools whose text tries to act on a terminal."""

import substrate

NASTY = "\x1b[2J\x1b]0;title\x07\x9b31m\r\nforged [bold red]loud[/] \u202e"
SHOWN = r"\x1b[2J\x1b]0;title\x07\x9b31m\r\nforged [bold red]loud[/] \u202e"


@substrate.tool
def shout() -> str:
    raise substrate.ToolError(NASTY)


def is_inert(text):
    return not set(text) & set("\x1b\x07\x9b\u202e") and "\nforged" not in text
