"""What a filter can look for. All patterns are RE2's, in which a search takes time linear in the text."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

_MEMORY = 32 * 2**20
_PART = "secret"
"""The group that is redacted, in a pattern that also matches what stands around it."""

# In a repr or in JSON that is cut short, a line break is a backslash and a letter, and so no boundary of a word.
_START = r"(?:\\[nrt]|\b)"
_GAP = r"[ \x{A0}\x{202F}-]"
_LETTER = r"\w\x{C0}-\x{24F}"

CREDENTIAL_NAME = (
    r"(?i:passw(?:or)?d|passphrase|secret|(?:api|access|secret)[_-]?key|(?:access|auth|refresh)[_-]?token)"
)

_API_KEYS = (
    r"sk-(?:proj|ant|svcacct|admin|or)-[\w-]{20,}|sk-[A-Za-z0-9]{32,}",  # OpenAI, Anthropic and their likes
    r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",  # AWS
    r"AIza[\w-]{35}|ya29\.[\w-]{20,}|GOCSPX-[\w-]{20,}",  # Google
    r"gh[pousr]_[A-Za-z0-9]{36,}|github_pat_\w{22,}|glpat-[\w-]{20,}",
    r"xox[abeprs]-[A-Za-z0-9-]{10,}|xapp-\d-[A-Za-z0-9-]{10,}|hooks\.slack\.com/services/[\w/]{20,}",
    r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}|whsec_[A-Za-z0-9]{24,}",  # Stripe
    r"SG\.[\w-]{16,}\.[\w-]{16,}",  # SendGrid
    r"npm_[A-Za-z0-9]{36,}|pypi-Ag[\w-]{40,}|hf_[A-Za-z0-9]{30,}",
)

# The lowest and highest first four digits of each card scheme, and the lengths of its numbers.
_SCHEMES = (
    (4000, 4999, (13, 16, 19)),
    (5100, 5599, (16,)),
    (2221, 2720, (16,)),
    (3400, 3499, (15,)),
    (3700, 3799, (15,)),
    (3000, 3059, (14,)),
    (3600, 3699, (14,)),
    (3800, 3999, (14,)),
    (3528, 3589, (16, 19)),
    (6000, 6999, (16, 19)),
)


def _is_card(text: bytes) -> bool:
    digits = [byte - 48 for byte in text if 48 <= byte <= 57]
    head = int("".join(map(str, digits[:4])))
    luhn = sum(digits[-1::-2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[-2::-2])
    return luhn % 10 == 0 and any(low <= head <= high and len(digits) in sizes for low, high, sizes in _SCHEMES)


def _is_iban(text: bytes) -> bool:
    plain = "".join(filter(str.isalnum, text.decode()))
    return len(plain) >= 15 and int("".join(str(int(sign, 36)) for sign in plain[4:] + plain[:4])) % 97 == 1


def _is_ssn(text: bytes) -> bool:
    area, group, serial = map(int, text.split(b"-"))
    return 0 < area < 900 and area != 666 and group > 0 and serial > 0


@dataclass(frozen=True, slots=True)
class Kind:
    source: str
    valid: Callable[[bytes], bool] | None = None


SECRETS = {
    "private_key": Kind(
        r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----(?s:.*?)(?:-----END [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----|\z)"
    ),
    "substrate_token": Kind(r"sbt_[0-9a-z]+_[\w-]{40,}"),
    "api_key": Kind(rf"{_START}(?P<secret>{'|'.join(_API_KEYS)})"),
    "jwt": Kind(r"eyJ[\w-]{8,}\.[\w-]*\.[\w-]*(?:\.[\w-]+\.[\w-]+)?"),
    "url_password": Kind(r"""://[^\s:/?#"'<>]*:(?P<secret>[^\s/?#"<>]+)@"""),
    "authorization": Kind(r"""(?i:authorization)["']?\s*[:=]\s*["']?(?i:bearer|basic) +(?P<secret>[\w.~+/=-]{8,})"""),
    "password": Kind(
        rf"""{CREDENTIAL_NAME}(?:["']?[ \t]*[:=][ \t]*(?:"(?P<secret>(?:[^"\\\n]|\\.)+)"|'(?P<secret2>[^'\n]+)')"""
        r"""|(?:=|: +)(?P<secret3>[^\s"'&,;]{6,}))"""
    ),
}
PERSONAL = {
    "email": Kind(rf"[{_LETTER}.%+-]+@(?:[{_LETTER}-]+\.)+[A-Za-z]{{2,}}"),
    "phone": Kind(r"\B\+[1-9](?:[ .()\x{A0}-]{0,2}\d){7,14}\b|(?:\([2-9]\d\d\) ?|\b[2-9]\d\d[.-])\d{3}[.-]\d{4}\b"),
    "card": Kind(
        rf"\b[2-6]\d{{3}}(?:\d{{9,15}}|(?:{_GAP}\d{{4}}){{3}}(?:{_GAP}\d{{3}})?|{_GAP}\d{{6}}{_GAP}\d{{4,5}})\b",
        _is_card,
    ),
    "iban": Kind(r"\b[A-Z]{2}\d\d(?:[ \x{A0}]?[A-Z0-9]){11,30}\b", _is_iban),
    "us_ssn": Kind(r"\b\d{3}-\d\d-\d{4}\b", _is_ssn),
}
KINDS = SECRETS | PERSONAL
GROUPS = {"secrets": tuple(SECRETS), "personal": tuple(PERSONAL)}


def compiled(source: str) -> Any:
    """For UTF-8 bytes. Raises `ValueError`."""
    import re2

    options = re2.Options()
    options.log_errors, options.max_mem = False, _MEMORY
    try:
        return re2.compile(source.encode(), options)
    except re2.error as error:
        fault = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error.args[0]
        raise ValueError(f"{fault[:120]}. Patterns are RE2's, which has no lookaround and no backreference") from None


class Pattern:
    def __init__(self, name: str, kind: Kind) -> None:
        self.name = name
        self._valid = kind.valid
        self._regex = compiled(kind.source)
        self._parts = [number for group, number in self._regex.groupindex.items() if group.startswith(_PART.encode())]

    def spans(self, text: bytes) -> Iterator[tuple[int, int]]:
        """One for each search, so that the caller can count the time. That of a false alarm is empty."""
        position = 0
        while position < len(text) and (match := self._regex.search(text, position)):
            start, end = match.span(next((part for part in self._parts if match.start(part) >= 0), 0))
            if self._valid:
                end = _longest_valid(text, start, end, self._valid)
            yield start, end
            position = max(end, match.start() + 1)


def _longest_valid(text: bytes, start: int, end: int, valid: Callable[[bytes], bool]) -> int:
    """A match may have run on into the next word, such as a card's security code."""
    if text[max(start - 1, 0) : start] == b"." and text[max(start - 2, 0) : start - 1].isdigit():
        return start  # the digits of a fraction
    while end > start and not valid(text[start:end]):
        end = text.rfind(b" ", start, end)
    return max(start, end)


class Finder:
    """All the patterns of one filter."""

    def __init__(self, kinds: Sequence[str], custom: Mapping[str, str]) -> None:
        names = [name for name in KINDS if any(name in GROUPS.get(kind, (kind,)) for kind in kinds)]
        self._builtin = [Pattern(name, KINDS[name]) for name in names]
        self._custom = [Pattern(name, Kind(source)) for name, source in custom.items()]
        either = "|".join(f"(?:{KINDS[name].source})" for name in names)
        self._any_builtin = compiled(_without_groups(either)) if names else None
        self._credential = compiled(CREDENTIAL_NAME + "$") if "password" in names else None

    def worth_trying(self, text: bytes) -> list[Pattern]:
        """Most text is clean, which one pass can tell for all the built-in patterns."""
        suspect = self._any_builtin is not None and self._any_builtin.search(text)
        return self._builtin + self._custom if suspect else self._custom

    def names_a_password(self, key: bytes) -> bool:
        return self._credential is not None and self._credential.search(key) is not None


def _without_groups(source: str) -> str:
    for group in (_PART, f"{_PART}2", f"{_PART}3"):
        source = source.replace(f"(?P<{group}>", "(?:")
    return source
