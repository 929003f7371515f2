"""`demo`."""

import typer

app = typer.Typer()


@app.command()
def demo() -> None:
    """Watch a real broker at work. It runs in a throw-away folder and leaves nothing behind."""
    from substrate.demo.story import tell

    tell()
