"""A broker that has some workflows."""

import json
from collections.abc import Iterable
from pathlib import Path

from benchmarks.processes import Broker


def broker_with(folder: Path, workflows: Iterable[dict], **settings: object) -> Broker:
    (files := folder / "workflows").mkdir(parents=True)
    for workflow in workflows:
        (files / f"{workflow['workflow']}.yaml").write_text(json.dumps(workflow))
    return Broker(folder, {"workflows": files, **settings})
