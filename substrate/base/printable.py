"""Foreign text made safe for a terminal or a log."""

import re
import sys

# Control characters, line separators, the marks that reorder text on screen, and lone surrogates.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# Unicode's default ignorable code points, which have no shape.
_UNSEEN = re.compile(
    r"[\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0"
    r"\ufff0-\ufffb\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)


def revealed(text: str) -> str:
    """For a person who decides on text that a model will read: what has no shape is shown as its escape."""
    return _UNSEEN.sub(lambda found: ascii(found[0])[1:-1], text)


def printable(text: str, *, keep: str = "") -> str:
    """Show each unsafe character as its escape, except those in `keep`."""
    return _UNSAFE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def remark(text: str) -> None:
    """Tell the person at the terminal something beside the program's output, on standard error."""
    print(printable(text, keep="\n\t"), file=sys.stderr, flush=True)
