"""Finds out why a broker will not start or work. It changes nothing, and needs no running broker.

examination  Which checks are run, in which order.
config       The config: the commands, variables and extras that it needs, and its names that match nothing.
machine      Keys, ports and the clock.
store        The database, its disk and its clock.
broker       What a running broker says of itself.
"""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from substrate.base.errors import Reason as Reason
from substrate.base.errors import SubstrateError as SubstrateError
from substrate.base.finding import Level
from substrate.base.printable import printable
from substrate.cli.arguments import misuse
from substrate.cli.options import STORE_VARIABLE, Commands, StoreOption
from substrate.cli.output import Answer, Remark, Table
from substrate.cli.session import Session

app = Commands()


@app.command()
def doctor(
    session: Session,
    config: Annotated[Path | None, typer.Argument(help="Default: the one last served, or the home's.")] = None,
    store: StoreOption = None,
) -> Answer:
    """Check the config, this machine, the store and the broker, and say how to mend each fault. It changes nothing."""
    from substrate.cli.doctor import broker
    from substrate.cli.doctor.examination import examine

    if not (session.url or os.environ.get("SUBSTRATE_URL")):
        findings = list(examine(session.home, session.ask, config, store or os.environ.get(STORE_VARIABLE)))
    elif config or store:
        raise misuse("With a URL, only the broker is asked. Give no config or store.")
    else:
        findings = list(broker.findings(session.ask))
    broken = sum(finding.level is Level.BROKEN for finding in findings)
    rows = ([finding.level, finding.check, printable(finding.message)] for finding in findings)
    return Answer(
        {"healthy": not broken, "findings": [asdict(finding) for finding in findings]},
        Table(["state", "check", "finding"], rows),
        Remark(f"\n{broken} to mend." if broken else "\nNothing is broken."),
        failed=bool(broken),
    )
