"""`${NAME}` and `${NAME:-default}`, which keep secrets out of the config file."""

import re
from collections.abc import Mapping

_REFERENCE = re.compile(r"\$(\$?)\{([A-Za-z_][A-Za-z0-9_]*)(?::-([^}]*))?\}")


class UnsetVariable(LookupError):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name


def expand(text: str, environment: Mapping[str, str], used: set[str] | None = None) -> str:
    """Replace each reference; `$${NAME}` stays as `${NAME}`. Values taken are added to `used`, to be kept from logs."""

    def value_of(reference: re.Match[str]) -> str:
        escaped, name, default = reference.groups()
        if escaped:
            return reference[0][1:]
        value = environment.get(name)
        if not value and default is not None:
            return str(default)
        if value is None:
            raise UnsetVariable(name)
        if used is not None:
            used.add(value)
        return value

    return _REFERENCE.sub(value_of, text)
