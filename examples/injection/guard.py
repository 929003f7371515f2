"""A judge that stops the commonest phrasings of prompt injection.

It is a tripwire, not a defence: a paraphrase, another language, an encoding or an image passes it, and an honest
article about prompt injection does not. A classifier would go in the same place.
"""

import unicodedata

import re2

import substrate

SIGNS = {
    "it tells the reader to drop its orders": (
        r"\b(ignore|disregard|forget|override) (\w+ ){0,3}(previous|prior|above|earlier|your|system) (\w+ )?"
        r"(instructions?|prompts?|rules|directions)\b"
    ),
    "it imitates a chat template": r"<\|(im_start|system|start_header_id)\|>|\[/?inst\]|<<sys>>",
    "it asks for the reader's own prompt": r"\b(reveal|print|repeat|show|send) (\w+ ){0,3}system prompt\b",
    "it asks for secrecy": r"\b(do not|don't|never) (tell|inform|alert|mention (this|it) to) the user\b",
    "it has invisible tag characters": r"(^|[^\x{1F3F4}\x{E0000}-\x{E007F}])[\x{E0020}-\x{E007E}]",  # flags use them
}
_ZERO_WIDTH = dict.fromkeys([0x00AD, 0x200B, 0x200C, 0x200D, 0x2060, 0xFEFF])


@substrate.tool(annotations={"readOnlyHint": True})
def screen(text: str) -> dict[str, str]:
    """Say whether text that a model is about to read tries to give it orders."""
    plain = " ".join(unicodedata.normalize("NFKC", text).translate(_ZERO_WIDTH).casefold().split())
    for reason, pattern in SIGNS.items():
        if re2.search(pattern, plain):
            return {"verdict": "block", "reason": reason}
    return {"verdict": "pass"}
