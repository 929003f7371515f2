"""Users' text in a Mermaid diagram."""

import re

_LONGEST = 60
# Mermaid reads Markdown in a label, and takes `direction LR` for a statement wherever it stands.
_MEANINGFUL = re.compile(r"[^\w .,/()=+!?'-]|(?<![^\W_])_|_(?![^\W_])|(?<=direction) ", re.IGNORECASE)


def escaped(text: str) -> str:
    return _MEANINGFUL.sub(lambda found: f"#{ord(found[0])};", text)


def shortened(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _LONGEST else line[: _LONGEST - 3] + "..."
