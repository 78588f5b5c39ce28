"""`lakesweep audit` and open erasure requests."""

import json

import pytest

from test_audit import HISTORY, ago
from testbed import tables


@pytest.fixture
def table(disk):
    table = tables.create("iceberg", disk)
    table.append((1, ago(1), "subject-1"), (2, ago(1), "bystander"))
    table.policy(**HISTORY)
    (disk.folder / "ids.txt").write_text("subject-1\n")
    return table


def erase(lakesweep):
    return lakesweep("erase", "--tables", "db.t", "--column", "who", "--values", "ids.txt", "--yes", "--json")


def late(lakesweep, *flags):
    outcome = lakesweep("audit", "--json", *flags)
    assert "subject-1" not in outcome.stdout + outcome.stderr
    assert outcome.code == int(bool(outcome.json["overdue_erasures"])), outcome
    return outcome.json["overdue_erasures"]


def test_a_waiting_request_is_overdue_once_its_date_and_the_grace_have_passed(disk, table, lakesweep):
    request = erase(lakesweep).json["erasure"]
    assert late(lakesweep) == []

    record = min(disk.sizes(f"{disk.state}/erasures/{request}/tables"), key=len)
    standing = json.loads(disk.get(record))
    standing["report"]["complete_by"] = f"{ago(4)}T00:00:00Z"
    disk.put(record, json.dumps(standing).encode())

    assert [(each["request"], each["table"], each["state"]) for each in late(lakesweep)] == [
        (request, "db.t", "waiting")
    ]
    assert f"erasure {request}: waiting, and was to be complete by {ago(4)}" in lakesweep("audit").stdout
    assert late(lakesweep, "--grace", "6d") == []


def test_a_blocked_request_is_overdue_at_once(table, lakesweep):
    table.table.refresh().manage_snapshots().create_tag(table.table.current_snapshot().snapshot_id, "year-end").commit()
    erase(lakesweep)

    (found,) = late(lakesweep)

    assert (found["state"], "year-end" in found["blockers"][0]) == ("blocked", True)
