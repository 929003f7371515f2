"""`substrate didcomm`."""

import typer

app = typer.Typer()
