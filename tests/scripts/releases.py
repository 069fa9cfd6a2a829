"""One script in several releases. A worker process runs the one that TEST_RELEASE names."""

import os

from orchestrator import Signal, Steps, current_script, script, task
from tests.support.ledger import record

go = Signal("go")


@task
def work(what: str) -> str:
    record(what, release=os.environ["TEST_RELEASE"])
    return what


@script
def released() -> Steps[list[str]]:
    release, done = os.environ["TEST_RELEASE"], []
    if release == "unflagged" or (release == "flagged" and current_script().version("screening")):
        done.append((yield from work("screen")))
    done.append((yield from work("charge")))
    yield from go.wait()
    return [*done, (yield from work("ship"))]
