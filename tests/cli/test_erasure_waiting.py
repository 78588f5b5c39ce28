"""An erasure waits for the policy's ages, names what blocks it, and is finished by later runs."""

from datetime import UTC, datetime, timedelta

import pytest

from sweeps import untouched
from testbed import traces
from testbed.aging import NO_HISTORY, NO_LIMIT, day
from testbed.delta import DeltaLog, add
from testbed.erasing import ADA, OTHERS, SUBJECTS, certificates, erase, open_requests, people, progress
from testbed.tables import FORMATS
from waiting import days_until, let_pass, scheduled

AGES = {"snapshots": {"older_than": "5d"}, "orphans": {"older_than": "3d"}}
COMMITS = {"iceberg": {"operation": "glue:UpdateTable"}, "delta": {"operation": "s3:PutObject", "match": "_delta_log/"}}
every_format = pytest.mark.parametrize("format", FORMATS)


def assert_finished(lake, table):
    assert (table.ids(), traces.in_files(lake, *SUBJECTS)) == (OTHERS, set())
    assert (open_requests(lake), len(certificates(lake))) == (set(), 1)


def assert_blocked(lakesweep, lake, named):
    erasure = progress(erase(lakesweep), "blocked")
    assert any(named in blocker for blocker in erasure["blockers"]), erasure
    assert (len(open_requests(lake)), certificates(lake)) == (1, set())


@every_format
def test_rows_go_at_once_and_history_by_the_promised_date(disk, lakesweep, format):
    """The bounds in our own commit are younger than the files that they describe, and go last."""
    table = people(format, disk)
    table.age(timedelta(days=4))
    table.policy(**AGES)
    history = table.files()

    outcome = erase(lakesweep)

    days = days_until(progress(outcome, "waiting")["complete_by"])
    assert 4.9 < days < 12
    assert (table.ids(), history <= disk.files(), certificates(disk)) == (OTHERS, True, set())
    assert {uri for uri in traces.in_files(disk, *SUBJECTS) if uri.startswith(disk.state)} == open_requests(disk)
    status = lakesweep("erase", "--status", "--json")
    assert all(text in status.stdout for text in (outcome.json["erasure"], "waiting", "complete_by"))
    assert not traces.holds(status.stdout, *SUBJECTS)
    with untouched(disk):
        scheduled(lakesweep, "waiting")

    let_pass(table, timedelta(days=days, minutes=1))
    scheduled(lakesweep, "complete")

    assert_finished(disk, table)
    status = lakesweep("erase", "--status", outcome.json["erasure"])
    assert (status.code, "complete" in status.stdout) == (0, True)


@every_format
def test_a_stored_request_is_left_to_scheduled_runs(disk, lakesweep, format):
    table = people(format, disk)
    with untouched(disk):
        erase(lakesweep, "--store-only")
        assert lakesweep("plan").code == 0
    assert len(open_requests(disk)) == 1

    assert scheduled(lakesweep, "complete")["deleted_rows"] == 2

    assert_finished(disk, table)
    assert not lakesweep("apply", "--yes", "--json").tables[table.name].get("erasures")


@every_format
def test_a_row_that_arrives_while_a_request_waits_is_erased_too(disk, lakesweep, format):
    table = people(format, disk)
    table.policy(**AGES)
    progress(erase(lakesweep), "waiting")
    table.append((8, day(3), ADA))
    table.policy(**NO_HISTORY)
    scheduled(lakesweep, "complete")
    assert_finished(disk, table)


@every_format
def test_two_requests_are_finished_by_one_run(disk, lakesweep, format):
    table = people(format, disk)
    for subject in SUBJECTS:
        erase(lakesweep, "--store-only", values=(subject,))

    outcome = lakesweep("apply", "--yes", "--json")

    assert [erasure["state"] for erasure in outcome.tables[table.name]["erasures"]] == ["complete"] * 2
    assert (table.ids(), traces.in_files(disk, *SUBJECTS), len(certificates(disk))) == (OTHERS, set(), 2)


@pytest.mark.parametrize(
    ("format", "properties"),
    [
        ("iceberg", {"history.expire.max-snapshot-age-ms": str(40 * 86_400_000)}),
        ("delta", {"delta.deletedFileRetentionDuration": "interval 40 days"}),
        ("delta", {"delta.logRetentionDuration": "interval 40 days"}),
    ],
    ids=["iceberg", "delta_files", "delta_log"],
)
def test_the_owners_longer_retention_moves_the_date(disk, lakesweep, format, properties):
    table = people(format, disk, properties=properties)
    table.policy(**AGES)
    assert 39.9 < days_until(progress(erase(lakesweep), "waiting")["complete_by"]) < 47


@every_format
def test_a_young_orphan_is_waited_for(disk, lakesweep, format):
    table = people(format, disk)
    holder = min(table.files() & traces.in_files(disk, ADA))
    orphan = disk.put(holder.replace(".parquet", "-uncommitted.parquet"), disk.get(holder))
    table.policy(snapshots=NO_HISTORY["snapshots"], orphans=AGES["orphans"])

    assert 2.9 < days_until(progress(erase(lakesweep), "waiting")["complete_by"]) < 4.1

    assert orphan in disk.files()


@pytest.mark.parametrize("kind", ["tag", "branch"])
def test_a_ref_that_holds_a_subject_is_named_and_kept(disk, lakesweep, kind):
    table = people("iceberg", disk)
    first = table.table.snapshots()[0].snapshot_id
    getattr(table.table.manage_snapshots(), f"create_{kind}")(first, "audit-2023").commit()

    assert_blocked(lakesweep, disk, "audit-2023")

    assert table.ids() == OTHERS
    assert sorted(table.table.scan().use_ref("audit-2023").to_arrow()["id"].to_pylist()) == [1, 2]
    scheduled(lakesweep, "blocked")
    getattr(table.table.refresh().manage_snapshots(), f"remove_{kind}")("audit-2023").commit()
    scheduled(lakesweep, "complete")
    assert_finished(disk, table)


def test_a_tag_from_before_the_subject_came_blocks_nothing(disk, lakesweep):
    table = people("iceberg", disk)
    table.table.manage_snapshots().create_tag(table.table.current_snapshot().snapshot_id, "before").commit()
    table.append((8, day(3), "late.comer@example.com"))
    progress(erase(lakesweep, values=("late.comer@example.com",)), "complete")
    assert table.table.refresh().scan().use_ref("before").to_arrow().num_rows == 7


@every_format
@pytest.mark.parametrize("named", ["case-7", "keep_at_least"])
def test_a_hold_or_a_minimum_age_is_named_and_keeps_every_row(disk, lakesweep, format, named):
    table = people(format, disk)
    if named == "keep_at_least":
        table.policy(keep_at_least="100y", **NO_HISTORY)
    else:
        table.policy({"holds": [{"name": named, "paths": [table.location]}]}, **NO_HISTORY)
    files = table.files()

    assert_blocked(lakesweep, disk, named)

    assert (table.ids(), files <= disk.files()) == (list(range(1, 8)), True)
    table.policy(**NO_HISTORY)
    scheduled(lakesweep, "complete")
    assert_finished(disk, table)


@every_format
def test_history_that_no_rule_expires_is_a_blocker(disk, lakesweep, format):
    table = people(format, disk)
    history = table.files()
    table.policy(orphans=NO_HISTORY["orphans"])
    assert_blocked(lakesweep, disk, "snapshots")
    assert (table.ids(), history <= disk.files()) == (OTHERS, True)


@every_format
def test_keep_last_is_named_and_not_overridden(disk, lakesweep, format):
    table = people(format, disk)
    history = table.files()
    table.policy(snapshots=NO_HISTORY["snapshots"] | {"keep_last": 20}, orphans=NO_HISTORY["orphans"])
    assert_blocked(lakesweep, disk, "keep_last")
    assert history <= disk.files()


@pytest.mark.parametrize(
    ("format", "property", "value"),
    [
        ("iceberg", "gc.enabled", "false"),
        ("delta", "delta.appendOnly", "true"),
        ("delta", "delta.enableExpiredLogCleanup", "false"),
    ],
)
def test_a_property_that_forbids_the_work_is_named(disk, lakesweep, format, property, value):
    people(format, disk, properties={property: value})
    outcome = erase(lakesweep)
    assert (outcome.code, property in outcome.stdout, certificates(disk)) == (1, True, set()), outcome


@every_format
@pytest.mark.parametrize("until", [None, datetime.now(UTC) + timedelta(days=9)], ids=["legal_hold", "retention"])
def test_a_locked_version_is_named_and_never_bypassed(aws, cloud, lakesweep, format, until):
    traces.keep_versions(aws)
    table = people(format, cloud)
    (locked,) = table.files() & traces.in_files(cloud, ADA)
    aws.s3.lock(locked, until)

    assert_blocked(lakesweep, cloud, "Object Lock")

    assert {uri for uri in traces.in_versions(aws, *SUBJECTS) if uri.startswith("s3://lake/")} == {locked}
    assert not aws.requests("s3:Delete*", lambda request: "x-amz-bypass-governance-retention" in request.headers)


@every_format
@pytest.mark.parametrize("storage_class", ["GLACIER", "DEEP_ARCHIVE"])
def test_an_archived_file_is_named_and_not_rewritten(aws, cloud, lakesweep, format, storage_class):
    table = people(format, cloud)
    (cold,) = table.files() & traces.in_files(cloud, ADA)
    aws.s3.tiers.move(cold, storage_class)

    assert_blocked(lakesweep, cloud, cold.rpartition("/")[2])

    assert aws.s3.tiers.classes("s3://lake/") == {cold: storage_class}


@every_format
def test_a_version_that_cannot_be_deleted_is_no_success(aws, cloud, lakesweep, format):
    traces.keep_versions(aws)
    table = people(format, cloud)
    aws.faults.deny(
        "s3:DeleteObject*", match=lambda request: b"VersionId" in request.body or "versionId" in request.query
    )

    outcome = erase(lakesweep)

    assert (outcome.code, certificates(cloud), len(open_requests(cloud))) == (1, set(), 1)
    aws.faults.clear()
    scheduled(lakesweep, "complete")
    assert (table.ids(), traces.in_versions(aws, *SUBJECTS)) == (OTHERS, set())


@every_format
@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_scheduled_run_finishes_an_erasure_that_was_killed_at_its_commit(aws, cloud, lakesweep, format, moment):
    table = people(format, cloud)
    erase(lakesweep, "--store-only")
    gate = aws.faults.block(moment=moment, **COMMITS[format])
    process = lakesweep.spawn("apply", "--yes")
    gate.wait()
    process.kill()
    process.wait()
    gate.drop()

    scheduled(lakesweep, "complete")

    assert_finished(cloud, table)


def test_a_replaced_file_outside_the_table_blocks_even_an_erasure_that_was_killed_after_its_commit(
    aws, cloud, lakesweep
):
    source, clone = DeltaLog(cloud, "source"), DeltaLog(cloud)
    (file,) = source.append(123456789)
    clone.commit(add(file | {"path": source.uri(file)}))
    clone.append(2)
    cloud.policy(clone.scope | NO_HISTORY | {"delta": {"safe_writers": True}}, limits=NO_LIMIT)
    progress(erase(lakesweep, "--store-only", values=(123456789,), column="id"), "waiting")
    gate = aws.faults.block(moment="after", **COMMITS["delta"])
    process = lakesweep.spawn("apply", "--yes")
    gate.wait()
    process.kill()
    process.wait()
    gate.drop()

    (blocker,) = scheduled(lakesweep, "blocked")["blockers"]

    assert "outside the table's location" in blocker
    assert (clone.ids(), certificates(cloud)) == ([2], set())
    cloud.delete(source.uri(file))
    scheduled(lakesweep, "complete")


@every_format
def test_steps_of_a_millisecond_finish_an_erasure(disk, lakesweep, format):
    table = people(format, disk)
    erase(lakesweep, "--store-only")
    assert lakesweep("apply", "--yes", "--step-ms", 1).code == 0
    assert_finished(disk, table)
