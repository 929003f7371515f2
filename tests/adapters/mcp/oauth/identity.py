"""An OIDC issuer that signs whatever a test asks for."""

import time
import uuid

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from tests.adapters.mcp.oauth.sites import Site

AUDIENCE = "https://broker.test/mcp"
TOOLS = """
import substrate

@substrate.tool
def hello() -> str:
    return "hello"
"""


class IdentityProvider(Site):
    def __init__(self, certificate=None):
        super().__init__(certificate)
        self.keys = {"RS256": rsa.generate_private_key(65537, 2048), "ES256": ec.generate_private_key(ec.SECP256R1())}
        self.routes["/.well-known/openid-configuration"] = lambda _: {
            "issuer": self.url,
            "jwks_uri": f"{self.url}/keys",
        }
        self.routes["/keys"] = lambda _: {"keys": [self.jwk(algorithm) for algorithm in self.keys]}

    def jwk(self, algorithm):
        public = self.keys[algorithm].public_key()
        return jwt.get_algorithm_by_name(algorithm).to_jwk(public, as_dict=True) | {"kid": algorithm}

    def token(self, algorithm="RS256", key=None, kid=None, **claims):
        usual = {"iss": self.url, "aud": AUDIENCE, "sub": uuid.uuid4().hex, "exp": time.time() + 300, "hd": "corp.test"}
        claims = {name: value for name, value in (usual | claims).items() if value is not None}
        return jwt.encode(claims, key or self.keys.get(algorithm), algorithm, {"kid": kid or algorithm})
