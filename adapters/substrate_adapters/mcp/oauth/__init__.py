"""OAuth: the broker as the client of a wrapped server, and as a protected resource at its own door.

client                Begin here: it decides how each server gets its tokens.
settings, context     What the config says of one server, and the means to speak to its authorization server.
challenge, discovery  The server's refusal, and from there the *authority* that issues its tokens and the scopes to ask.
authority, entra      What is known of an authority, and where real ones depart from the standards.
registration, tokens  Who the broker is to that authority, and the requests that yield tokens.
bearer                Puts a token on each request and renews it. It comes from client credentials, or a *login*.
logins, flow          Logins as they are kept and refreshed, and the browser flow that makes one.
provider              One server under many logins. A login's *holder* is an agent, or all of them.
tools, commands       `substrate login` and `logout`, with the built-in tools behind them.
resource              What the door tells clients about getting a token.

PKCE, registration and where to find metadata come from the MCP SDK. Its models of an issuer's metadata and of a token
refuse what Entra ID and Slack send, and its client would bypass the guard, so those parts are ours.
"""
