"""The runs and the days that follow an erasure's first command."""

import re
from datetime import UTC, datetime, timedelta

from testbed import traces
from testbed.erasing import SUBJECTS


def scheduled(lakesweep, state):
    """Waiting is no failure of a scheduled run."""
    outcome = lakesweep("apply", "--yes", "--json")
    assert not traces.holds([outcome.stdout, outcome.stderr], *SUBJECTS)
    (report,) = outcome.tables.values()
    (erasure,) = report["erasures"]
    assert (erasure["state"], outcome.code) == (state, int(state not in ("waiting", "complete"))), outcome
    return erasure


def days_until(text):
    return (datetime.fromisoformat(text) - datetime.now(UTC)) / timedelta(days=1)


def let_pass(table, time):
    """Moves the table and every time in `state` into the past."""

    def earlier(found):
        return f"{datetime.fromisoformat(found[0]) - time:%FT%T}"

    table.age(time)
    for uri in table.lake.sizes(table.lake.state):
        if uri.endswith(".json"):
            table.lake.put(
                uri, re.sub(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d", earlier, table.lake.get(uri).decode()).encode()
            )
