"""S3 Tables, where we may commit and never list or delete."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from testbed import erasing, traces
from testbed.aging import NO_HISTORY, day, retention, sweep
from testbed.tables import Iceberg
from testbed.undoing import run, undo


@pytest.fixture(autouse=True)
def nothing_forbidden(aws):
    yield
    assert [request.operation for request in aws.requests("s3:*") if request.status == 405] == []


def test_retention_and_compaction_commit_and_the_other_jobs_are_skipped_by_name(s3_tables, lakesweep):
    table = Iceberg(s3_tables)
    table.append((0, day(-1)))
    for id in range(1, 7):
        table.append((id, day(1)))
    archive = {"column": "day", "tiers": [{"after": "30d", "class": "GLACIER_IR"}]}
    table.policy(**retention(column="day"), **NO_HISTORY, compact={}, archive=archive)

    outcome = lakesweep("apply", "--yes", "--json")

    report = outcome.tables["db.t"]
    assert (outcome.code, table.ids(), len(table.files()), report["deleted_files"]) == (0, [1, 2, 3, 4, 5, 6], 1, 0)
    assert all(f"`{section}`" in report["reason"] for section in ("snapshots", "orphans", "archive"))
    undo(lakesweep, outcome.json["run"])
    assert table.ids() == list(range(7))
    assert lakesweep("audit", "--json").tables["db.t"]["status"] == "skipped"


@pytest.mark.parametrize("trouble", ["writer", "lost reply"])
def test_a_commit_lands_once(aws, s3_tables, lakesweep, trouble):
    table, operation = Iceberg(s3_tables), "s3tables:UpdateTableMetadataLocation"
    table.append((0, day(-1))), table.append((1, day(1)))
    table.policy(**retention(column="day"))
    if trouble == "writer":
        fault = aws.faults.before(operation, lambda _: table.append((2, day(1))))
    else:
        fault = aws.faults.lose_reply(operation)
        table.append((2, day(1)))
    run(lakesweep)
    assert (fault.hits, table.ids(), table.commits()) == (1, [1, 2], 4)


def test_an_erasure_gives_a_date_and_no_certificate(aws, s3_tables, lakesweep):
    table = erasing.people("iceberg", s3_tables)

    erasure = erasing.progress(erasing.erase(lakesweep), "waiting")

    # Two days for snapshots, one until files count as unreferenced, and four more until they go.
    wait = datetime.fromisoformat(erasure["complete_by"]) - datetime.now(UTC)
    assert (table.ids(), round(wait / timedelta(days=1)), erasing.certificates(s3_tables)) == (erasing.OTHERS, 7, set())
    aws.s3_tables.files["status"] = "disabled"
    later = erasing.progress(lakesweep("erase", "--request", erasure["request"], "--yes", "--json"), "blocked")
    assert "removal of unreferenced files is off" in later["blockers"][0]


def test_once_the_date_has_passed_it_ends_as_unproven_if_aws_has_expired_the_snapshots(aws, s3_tables, lakesweep):
    table = erasing.people("iceberg", s3_tables)
    request = erasing.progress(erasing.erase(lakesweep), "waiting")["request"]
    aws.s3_tables.snapshots["settings"]["icebergSnapshotManagement"]["maxSnapshotAgeHours"] = 0
    aws.s3_tables.files["settings"]["icebergUnreferencedFileRemoval"] = {"unreferencedDays": 0, "nonCurrentDays": 0}
    again = ("erase", "--request", request, "--yes", "--json")
    assert "AWS has not expired" in erasing.progress(lakesweep(*again), "blocked")["blockers"][0]
    table.table.refresh().maintenance.expire_snapshots().older_than(datetime.now(UTC)).commit()

    erasing.progress(lakesweep(*again), "unproven")

    assert (erasing.open_requests(s3_tables), erasing.certificates(s3_tables)) == (set(), set())
    assert not traces.holds([s3_tables.get(uri) for uri in s3_tables.sizes(s3_tables.state)], *erasing.SUBJECTS)


def test_init_doctor_and_selftest(aws, s3_tables, lakesweep):
    table, catalog = Iceberg(s3_tables), json.dumps(s3_tables.catalog_keys)
    assert lakesweep("init", "--catalog", catalog, "--state", s3_tables.state).code == 0
    assert lakesweep("plan").code == 0
    table.policy(**retention(column="day"))
    assert lakesweep("doctor", "--json").json["findings"] == []
    sweep(lakesweep, status="unchanged")
    aws.s3_tables.snapshots["status"] = "disabled"
    assert [found["check"] for found in lakesweep("doctor", "--json").json["findings"]] == ["optimizer"]

    outcome = lakesweep("selftest", "--json", "--bucket", "lake", "--database", "db", "--catalog", catalog)

    passed = {check["name"] for check in outcome.json["checks"] if check["status"] == "ok"}
    assert (outcome.code, {"catalog commits", "Iceberg retention", "compaction", "undo"} - passed) == (0, set()), (
        outcome
    )
