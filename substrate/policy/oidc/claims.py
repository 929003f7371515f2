"""What a token proves. No I/O."""

import hashlib
import json
import re
from base64 import urlsafe_b64decode
from collections.abc import Iterable, Iterator
from contextlib import suppress

from substrate.base.errors import Reason, SubstrateError
from substrate.base.names import fit_name
from substrate.base.strictjson import JsonObject
from substrate.kernel.agents.vouched import Vouched
from substrate.policy.oidc.settings import Issuer
from substrate_identity.tokens import CLOCK_SKEW_SECONDS

# With a symmetric one, the published key would be the secret.
ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")

_LONGEST_SUBJECT = 255
_LONGEST_STEM = 39
_SCOPES = ("scope", "scp")
_SEPARATORS = (re.compile(r"[,;\[\]\"]"), re.compile(r"\s"))
_TOO_MANY = (
    "Entra ID does that for a user in over 200 groups, or over 5 in the implicit flow. An operator can have it send "
    "only the groups that are assigned to the application, or use app roles and `groups_claim: roles`."
)


def peek(token: str) -> tuple[JsonObject, JsonObject]:
    """The header and claims, unverified. They only choose the issuer and key. Both are empty for what is no JWT."""
    with suppress(ValueError, RecursionError):
        header, claims = (json.loads(urlsafe_b64decode(part + "==")) for part in token.split(".")[:-1])
        if isinstance(header, dict) and isinstance(claims, dict):
            return header, claims
    return {}, {}


def verified(token: str, algorithm: str, keys: Iterable[JsonObject], issuer: Issuer) -> JsonObject:
    import jwt

    for key in keys:
        if key.get("alg", algorithm) != algorithm:
            continue
        try:
            return jwt.decode(
                token,
                jwt.PyJWK(key, algorithm).key,
                algorithms=[algorithm],
                issuer=issuer.issuer,
                leeway=CLOCK_SKEW_SECONDS,
                options={"verify_aud": False, "verify_exp": False, "enforce_minimum_key_length": True},
            )
        except (jwt.InvalidSignatureError, jwt.InvalidKeyError, jwt.PyJWKError, ValueError, TypeError, OverflowError):
            continue
        except jwt.PyJWTError as error:
            raise stranger(f"The JWT is not valid: {str(error).rstrip('.')}.") from None
    raise stranger("The JWT is not signed by any key that its issuer publishes.")


def vouched(claims: JsonObject, name: str, issuer: Issuer, now_ms: int) -> Vouched:
    """`claims` are verified to be the issuer's."""
    providers = _providers_reached(_values(claims, "aud"), issuer.audience)
    expires = claims.get("exp")
    if not isinstance(expires, int | float) or not abs(expires) < 2**40:
        raise stranger("The JWT must say when it expires, in `exp`.")
    if expires * 1000 <= now_ms:
        raise SubstrateError(Reason.CREDENTIAL_EXPIRED, "The JWT has expired. Get a new one from its issuer.")
    for claim, wanted in issuer.require.items():
        if set(wanted).isdisjoint(_values(claims, claim)):
            why = ": the issuer left it out, and sent `_claim_names`" if _kept_elsewhere(claims, claim) else ""
            raise stranger(f"The JWT's claim `{claim}` does not admit you to this broker{why}. Ask an operator.")
    subject = _claim(claims, issuer.subject_claim)
    if not (isinstance(subject, str) and 0 < len(subject) <= _LONGEST_SUBJECT and subject.isprintable()):
        raise stranger(f"The JWT must say whose it is, in `{issuer.subject_claim}`.")
    return Vouched(name, issuer, subject, int(expires * 1000), _groups_of(claims, issuer), providers)


def names_for(claims: JsonObject, who: Vouched, issuer: Issuer) -> Iterator[str]:
    """Names for a newcomer, best first. All begin with the issuer's, so no claim can pick an arbitrary one."""
    wish = next(iter(_values(claims, issuer.name_claim)), "") or who.subject
    digest = hashlib.sha256(f"{issuer.issuer} {who.subject}".encode()).hexdigest()
    plain = fit_name(f"{who.issuer}-{wish[:200]}")
    if len(plain) > len(who.issuer):
        yield plain
    yield f"{plain[:_LONGEST_STEM].rstrip('-_')}-{digest[:8]}"


def stranger(message: str) -> SubstrateError:
    return SubstrateError(Reason.UNAUTHENTICATED, message)


def _providers_reached(given: list[str], accepted: tuple[str, ...]) -> tuple[str, ...] | None:
    """None stands for all. A client of `/mcp/PROVIDER` gets a token for that address, which is good for no more."""
    if not set(accepted).isdisjoint(given):
        return None
    below = (audience.rpartition("/") for audience in given)
    if providers := tuple(last for base, _, last in below if last and base in accepted and base.endswith("/mcp")):
        return providers
    raise stranger(f"The JWT is meant for another service. Its aud must be {accepted[0]}.")


def _claim(claims: JsonObject, path: str, misshapen: object = None) -> object:
    """A name with dots is a claim of that name if there is one, and otherwise a path such as `realm_access.roles`.

    A path that leads through something other than an object gives `misshapen`.
    """
    if path in claims:
        return claims[path]
    first, _, rest = path.partition(".")
    if (inner := claims.get(first)) is None:
        return None
    return _claim(inner, rest, misshapen) if isinstance(inner, dict) else misshapen


def _values(claims: JsonObject, path: str) -> list[str]:
    value = _claim(claims, path)
    if isinstance(value, str) and path in _SCOPES:
        return value.split()
    items = value if isinstance(value, list) else [value]
    return [item if isinstance(item, str) else json.dumps(item) for item in items if isinstance(item, str | int)]


def _groups_of(claims: JsonObject, issuer: Issuer) -> tuple[str, ...]:
    """A rule may deny by group, so a token that does not show its groups is refused, and not read as having none."""
    values = _listed(claims, issuer) if issuer.groups else []
    return tuple(sorted({*issuer.member_of, *(group for value in values for group in issuer.groups.get(value, ()))}))


def _kept_elsewhere(claims: JsonObject, path: str) -> bool:
    """Whether the token only points to this claim, as an aggregated or distributed one (OpenID Connect Core, 5.6.2)."""
    names = claims.get("_claim_names")
    if not isinstance(names, dict):
        return names is not None
    return any(path == name or path.startswith(f"{name}.") for name in names)


def _listed(claims: JsonObject, issuer: Issuer) -> list[str]:
    path = issuer.groups_claim
    value = _claim(claims, path, misshapen=[None])  # which is no list of names
    # Entra ID can be told to send groups under another name, so its signs count for whichever claim is missing.
    if _kept_elsewhere(claims, path) or (not value and _kept_elsewhere(claims, "groups")):
        raise _unknown(f"it has `_claim_names` in place of `{path}`. {_TOO_MANY}")
    if not value and claims.get("hasgroups") not in (None, False, "false"):
        raise _unknown(f"it has `hasgroups` in place of `{path}`. {_TOO_MANY}")
    if isinstance(value, str) and path not in _SCOPES and value not in issuer.groups and _joins_groups(value, issuer):
        raise _unknown(
            f"its `{path}` seems to join several in one string. An operator can have the issuer send a list, or put "
            "that whole string under `groups`."
        )
    items = [] if value is None else value if isinstance(value, list) else [value]
    if not all(isinstance(item, str | int) for item in items):
        raise _unknown(f"its `{path}` is not a list of names. An operator can correct `groups_claim`, or the issuer.")
    return _values(claims, path)


def _joins_groups(value: str, issuer: Issuer) -> bool:
    return any(part.strip() in issuer.groups for separator in _SEPARATORS for part in separator.split(value))


def _unknown(cause: str) -> SubstrateError:
    return stranger(f"The JWT does not show which groups you are in: {cause}")
