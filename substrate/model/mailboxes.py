"""Topics, patterns, and the names of mailboxes: `bob`, `bob/orders.*` for a subscription, `@workers/jobs.*` shared."""

import re
from fnmatch import fnmatchcase

_LONGEST = 200
_TOPIC = re.compile(r"[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*")
_ADDRESS = re.compile(r"[A-Za-z0-9_-]+(@[A-Za-z0-9_-]+)*")


def check_topic(text: str) -> str:
    if len(text) > _LONGEST or not _TOPIC.fullmatch(text):
        raise ValueError(
            f"{text[:80]!r} is not a topic: join words of letters, digits, - and _ with dots, such as orders.eu.paid, "
            f"up to {_LONGEST} characters. Only a subscription may have a wildcard"
        )
    return text


def check_pattern(text: str) -> str:
    if len(text) > _LONGEST or not _TOPIC.fullmatch(text.replace("*", "x")):
        raise ValueError(
            f"{text[:80]!r} is not a pattern: write a topic of up to {_LONGEST} characters in which * stands for any "
            "text, such as orders.*"
        )
    return text


def owner_of(address: str) -> str:
    """`bob@acme` is whoever the peer `acme` knows as `bob`. To this broker it is mail to `acme`, or from it."""
    return address.rpartition("@")[2]


def spoken_by(speaker: str | None, agent: str) -> str:
    return f"{speaker}@{agent}" if speaker else agent


def is_address(text: str) -> bool:
    return len(text) <= _LONGEST and _ADDRESS.fullmatch(text) is not None


def check_speaker(text: str) -> str:
    if not is_address(text):
        raise ValueError(f"{text[:80]!r} is not a name: use letters, digits, - and _")
    return text


def subscription(agent: str, pattern: str, group: str | None) -> str:
    return f"@{group}/{pattern}" if group else f"{agent}/{pattern}"


def pattern_of(mailbox: str) -> str:
    """Empty for an agent's own mailbox."""
    return mailbox.partition("/")[2]


def group_of(mailbox: str) -> str | None:
    return mailbox[1:].partition("/")[0] if mailbox.startswith("@") else None


def collects(mailbox: str, topic: str) -> bool:
    return "/" in mailbox and fnmatchcase(topic, pattern_of(mailbox))
