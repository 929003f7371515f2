"""The groups that a token gives its holder. No I/O.

A rule may deny by group, so a token that does not show its holder's groups is refused, and not read as having none.
"""

import json
import re

from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.policy.oidc.settings import Issuer

_SEPARATORS = (re.compile(r"[,;\[\]\"]"), re.compile(r"\s"))
_TOO_MANY = (
    "Entra ID does that for a user in over 200 groups, or over 5 in the implicit flow. An operator can have it send "
    "only the groups that are assigned to the application, or use app roles and `groups_claim: roles`."
)


def groups_of(claims: JsonObject, issuer: Issuer) -> tuple[str, ...]:
    values = _listed(claims, issuer) if issuer.groups else []
    return tuple(sorted({*issuer.member_of, *(group for value in values for group in issuer.groups.get(value, ()))}))


def kept_elsewhere(claims: JsonObject, path: str) -> bool:
    """Whether the token only points to this claim, as an aggregated or distributed one (OpenID Connect Core, 5.6.2)."""
    names = claims.get("_claim_names")
    if not isinstance(names, dict):
        return names is not None
    return any(path == name or path.startswith(f"{name}.") for name in names)


def _listed(claims: JsonObject, issuer: Issuer) -> list[str]:
    path = issuer.groups_claim
    value = _find(claims, path, path)
    # Entra ID can be told to send groups under another name, so its signs count for whichever claim is missing.
    if kept_elsewhere(claims, path) or (not value and kept_elsewhere(claims, "groups")):
        raise _unknown(f"it has `_claim_names` in place of `{path}`. {_TOO_MANY}")
    if not value and claims.get("hasgroups") not in (None, False, "false"):
        raise _unknown(f"it has `hasgroups` in place of `{path}`. {_TOO_MANY}")
    if isinstance(value, str) and path in ("scope", "scp"):
        return value.split()
    if isinstance(value, str) and value not in issuer.groups and _joins_groups(value, issuer):
        raise _unknown(
            f"its `{path}` seems to join several in one string. An operator can have the issuer send a list, or put "
            "that whole string under `groups`."
        )
    items = [] if value is None else value if isinstance(value, list) else [value]
    if not all(isinstance(item, str | int) for item in items):
        raise _misshapen(path)
    return [item if isinstance(item, str) else json.dumps(item) for item in items]


def _find(claims: JsonObject, rest: str, path: str) -> object:
    if rest in claims:
        return claims[rest]
    first, _, rest = rest.partition(".")
    inner = claims.get(first)
    if inner is not None and not isinstance(inner, dict):
        raise _misshapen(path)
    return _find(inner, rest, path) if inner else None


def _joins_groups(value: str, issuer: Issuer) -> bool:
    return any(part.strip() in issuer.groups for separator in _SEPARATORS for part in separator.split(value))


def _misshapen(path: str) -> SubstrateError:
    return _unknown(f"its `{path}` is not a list of names. An operator can correct `groups_claim`, or the issuer.")


def _unknown(cause: str) -> SubstrateError:
    return SubstrateError(Reason.UNAUTHENTICATED, f"The JWT does not show which groups you are in: {cause}")
