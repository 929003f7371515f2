"""The ids that the door makes from a message's, so that the same message gives the same call."""

import hashlib

from a2a.types import Message
from a2a.utils.errors import InvalidParamsError

from substrate.base import strictjson

_LONGEST_ID = 256


def key_of(provider: str, message: Message) -> str:
    return f"a2a:{_digest(provider, message.task_id, message.message_id)}"


def context_of(agent: str, provider: str, message: Message) -> str:
    """One that is made up is the same for a message that is sent again."""
    return checked_id(message.context_id, "contextId") or _digest(agent, provider, message.message_id)


def checked_id(text: str, field: str) -> str:
    if len(text) > _LONGEST_ID or "\0" in text:
        raise InvalidParamsError(f"{field} can have up to {_LONGEST_ID} characters, none of them NUL.")
    return text


def _digest(*names: str) -> str:
    return hashlib.sha256(strictjson.dump(names)).hexdigest()[:32]
