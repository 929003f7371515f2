"""`substrate model`."""

from typing import Annotated

from substrate.cli.arguments import misuse, misusing, pairs
from substrate.cli.edits import add_provider
from substrate.cli.options import Commands, argument, option
from substrate.cli.output import Answer
from substrate.cli.session import Session
from substrate_adapters.models.entry import SECTION, check_address

app = Commands()
models = Commands(help="Work with language models.", no_args_is_help=True)
app.add_typer(models, name="model")


@models.command()
def add(
    session: Session,
    name: Annotated[str, argument("NAME", "Its tools will be NAME.ask and NAME.chat.")],
    url: Annotated[str, argument("URL", "The API's base address, which usually ends in /v1.")],
    model: Annotated[str, argument("MODEL", "The server's name for the model.")],
    api_key: Annotated[
        str | None, option("--api-key '${NAME}'", "Where the key is: '${NAME}' or '${file:PATH}'.")
    ] = None,
    header: Annotated[list[str] | None, option("--header 'K: V'", "A header to send. V may be '${NAME}'.")] = None,
    prices: Annotated[
        tuple[str, str] | None, option("--prices IN OUT", "What a million tokens of prompt and of answer cost.")
    ] = None,
    max_tokens: Annotated[int | None, option("--max-tokens", "The longest answer.", min=1)] = None,
    fallback: Annotated[
        str | None, option("--fallback NAME", "The model to ask when this one does not answer.")
    ] = None,
    cache: Annotated[str | None, option("--cache DURATION", "Give an agent its earlier answer for this long.")] = None,
    replace: Annotated[bool, option("--replace", "Overwrite a model of the same name.")] = False,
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
