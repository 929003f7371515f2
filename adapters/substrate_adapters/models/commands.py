"""`substrate model`."""

from typing import Annotated

import typer

from substrate.cli.arguments import misuse, misusing, pairs
from substrate.cli.edits import add_provider
from substrate.cli.options import Commands
from substrate.cli.output import Answer
from substrate.cli.session import Session
from substrate_adapters.models.entry import SECTION, check_address

app = Commands()
models = Commands(help="Work with language models.", no_args_is_help=True)
app.add_typer(models, name="model")


@models.command()
def add(
    session: Session,
    name: Annotated[str, typer.Argument(metavar="NAME", help="Its tools will be NAME.ask and NAME.chat.")],
    url: Annotated[str, typer.Argument(metavar="URL", help="The API's base address, which usually ends in /v1.")],
    model: Annotated[str, typer.Argument(metavar="MODEL", help="The server's name for the model.")],
    api_key: Annotated[
        str | None,
        typer.Option("--api-key", metavar="'${NAME}'", help="Where the key is: '${NAME}' or '${file:PATH}'."),
    ] = None,
    header: Annotated[
        list[str] | None, typer.Option("--header", metavar="'K: V'", help="A header to send. V may be '${NAME}'.")
    ] = None,
    prices: Annotated[
        tuple[str, str] | None,
        typer.Option("--prices", metavar="IN OUT", help="What a million tokens of prompt and of answer cost."),
    ] = None,
    max_tokens: Annotated[int | None, typer.Option("--max-tokens", min=1, help="The longest answer.")] = None,
    fallback: Annotated[
        str | None, typer.Option("--fallback", metavar="NAME", help="The model to ask when this one does not answer.")
    ] = None,
    cache: Annotated[
        str | None, typer.Option("--cache", metavar="DURATION", help="Give an agent its earlier answer for this long.")
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite a model of the same name.")] = False,
) -> Answer:
    """Add a model behind an OpenAI-compatible API to the config as a provider."""
    with misusing():
        check_address(url, "URL")
    if api_key is not None and "${" not in api_key:
        raise misuse("That would write the key into the config. Write --api-key '${NAME}', in single quotes.")
    entry = {
        "url": url,
        "model": model,
        "api_key": api_key,
        "headers": pairs(header, ":", "--header 'Name: value'"),
        "prices": prices and {"input": prices[0], "output": prices[1]},
        "defaults": max_tokens and {"max_tokens": max_tokens},
        "fallback": fallback,
        "cache": cache,
    }
    return add_provider(session, SECTION, name, {key: value for key, value in entry.items() if value}, replace=replace)
