"""A run that is to be taken back, and the undo."""

from typing import Any

from .command import Lakesweep


def run(lakesweep: Lakesweep) -> str:
    """Applies the test's policy, and answers with the run's id."""
    outcome = lakesweep("apply", "--yes", "--json")
    assert outcome.code == 0, outcome
    return str(outcome.json["run"])


def undo(lakesweep: Lakesweep, run: str, *flags: str, status: str = "ok") -> Any:
    """Checks the exit code and the status of the only table, and answers with the `undo` of its report."""
    outcome = lakesweep("undo", run, "--json", *(flags if "--dry-run" in flags else ("--yes", *flags)))
    assert [table["status"] for table in outcome.json.get("tables", ())] == [status], outcome
    assert outcome.code == int(status in ("refused", "failed")), outcome
    return outcome.json["tables"][0].get("undo")
