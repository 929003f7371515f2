"""`substrate a2a`."""

import typer

app = typer.Typer()
