"""What was seen in a run, one JSON object a line. `is` says what kind of event each is, and `at` when it was seen."""

import json
import time
from collections import Counter


class History:
    def __init__(self, path):
        self.events = []
        self.done = Counter()
        """How often each kind of work has gone well."""
        self._file = path.open("w", buffering=1)
        self._start = time.monotonic()

    def now(self):
        return round(time.monotonic() - self._start, 6)

    def add(self, what, /, **facts):
        self.events.append({"is": what, "at": self.now(), **facts})
        self._file.write(json.dumps(self.events[-1]) + "\n")

    def did(self, work):
        self.done[work] += 1
        self.add("did", work=work)

    def close(self):
        self._file.close()


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]
