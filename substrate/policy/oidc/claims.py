"""What a token proves. No I/O."""

import hashlib
import json
from base64 import urlsafe_b64decode
from collections.abc import Iterable, Iterator
from contextlib import suppress

from substrate.base.errors import Reason, SubstrateError
from substrate.base.names import fit_name
from substrate.base.strictjson import JsonObject
from substrate.kernel.agents.vouched import Vouched
from substrate.policy.oidc.groups import groups_of, kept_elsewhere
from substrate.policy.oidc.settings import Issuer
from substrate_identity.tokens import CLOCK_SKEW_SECONDS

# With a symmetric one, the published key would be the secret.
ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")

_LONGEST_SUBJECT = 255
_LONGEST_STEM = 39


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
            why = ": the issuer left it out, and sent `_claim_names`" if kept_elsewhere(claims, claim) else ""
            raise stranger(f"The JWT's claim `{claim}` does not admit you to this broker{why}. Ask an operator.")
    subject = _claim(claims, issuer.subject_claim)
    if not (isinstance(subject, str) and 0 < len(subject) <= _LONGEST_SUBJECT and subject.isprintable()):
        raise stranger(f"The JWT must say whose it is, in `{issuer.subject_claim}`.")
    return Vouched(name, issuer, subject, int(expires * 1000), groups_of(claims, issuer), providers)


def names_for(claims: JsonObject, who: Vouched) -> Iterator[str]:
    """Names for a newcomer, best first. All begin with the issuer's, so no claim can pick an arbitrary one."""
    wish = next(iter(_values(claims, who.settings.name_claim)), "") or who.subject
    digest = hashlib.sha256(f"{who.settings.issuer} {who.subject}".encode()).hexdigest()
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


def _claim(claims: JsonObject, path: str) -> object:
    """A name with dots is a claim of that name if there is one, and otherwise a path such as `realm_access.roles`."""
    if path in claims:
        return claims[path]
    first, _, rest = path.partition(".")
    return _claim(inner, rest) if isinstance(inner := claims.get(first), dict) else None


def _values(claims: JsonObject, path: str) -> list[str]:
    value = _claim(claims, path)
    if isinstance(value, str) and path in ("scope", "scp"):
        return value.split()
    items = value if isinstance(value, list) else [value]
    return [item if isinstance(item, str) else json.dumps(item) for item in items if isinstance(item, str | int)]
