"""`substrate token`."""

from typing import Annotated

import typer

from substrate.base.errors import Reason, SubstrateError
from substrate.cli.arguments import duration
from substrate.cli.options import Commands, argument, option
from substrate.cli.output import Answer, Table
from substrate.cli.session import Session
from substrate_identity.tokens import id_of_api_token

app = Commands(help="Issue and revoke bearer tokens, for callers that cannot sign.")


@app.command()
def create(
    session: Session,
    name: Annotated[str, typer.Argument(help="The agent that the token stands for.")],
    ttl: Annotated[str | None, option("DURATION", "Such as 90d. Default: until revoked.")] = None,
    label: Annotated[str | None, typer.Option(help="A note on where the token is used.")] = None,
) -> Answer:
    """Print a new token and nothing else. It is not shown again."""
    call = session.client.call("admin.token_create", {"name": name, "ttl": duration(ttl, "--ttl"), "label": label})
    created = call.value
    if not call.secrets:
        raise SubstrateError(
            Reason.CONFLICT,
            "The token was made, but the connection broke before it arrived, and it is not stored. "
            f"Run `substrate token revoke {created['id']}`, and create another.",
        )
    return Answer(created, created["token"])


@app.command("list")
def list_tokens(
    session: Session, name: Annotated[str | None, typer.Argument(help="Only this agent's.")] = None
) -> Answer:
    """List the tokens by id."""
    tokens = session.ask("admin.token_list", name=name)["tokens"]
    empty = "There are no tokens yet. Make one with `substrate token create NAME`."
    return Answer(tokens, Table.of(tokens, ["id", "agent", "state", "created", "expires", "label"], empty))


@app.command()
def revoke(
    session: Session, token_id: Annotated[str, argument("ID", "As `substrate token list` shows it, or the token.")]
) -> Answer:
    """End one token, and the streams that were opened with it."""
    revoked = session.ask("admin.token_revoke", id=id_of_api_token(token_id) or token_id)
    return Answer(revoked, f"Revoked the token {revoked['id']} of {revoked['agent']}.")
