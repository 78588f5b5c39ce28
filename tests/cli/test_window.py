"""Whatever was current inside `older_than` can still be read, and a paused writer still finds its place."""

import time
from datetime import timedelta

import pytest

from sweeps import ATHENA, DAY_MS, RULE, empty_table, ids, old_table, snapshot_ids, use_engine
from testbed import dated, tables
from testbed.aging import day, retention, sweep
from testbed.delta import DeltaLog, add
from testbed.iceberg import batch
from testbed.lakes import MONTH

both_engines = pytest.mark.parametrize("engine", ["native", "athena"])
MARKS = {
    "flink": {"flink.job-id": "a1", "flink.operator-id": "b2", "flink.max-committed-checkpoint-id": "41"},
    "spark": {"spark.sql.streaming.queryId": "c3", "spark.sql.streaming.epochId": "42"},
    "kafka": {"kafka.connect.offsets.control.group": '{"0":43}'},
}


def ids_as_of(table, days_ago):
    snapshot = table.refresh().snapshot_as_of_timestamp(int(time.time() * 1000 - days_ago * DAY_MS))
    return snapshot and ids(table, snapshot.snapshot_id)


def last_mark(table, like, branch="main"):
    """Walks back from the head of the branch, as a streaming writer does after a pause."""
    *writer, position = like
    snapshot = table.refresh().snapshot_by_name(branch)
    while snapshot:
        summary = snapshot.summary.additional_properties
        if position in summary and all(summary.get(key) == like[key] for key in writer):
            return {key: summary[key] for key in like}
        snapshot = table.snapshot_by_id(snapshot.parent_snapshot_id)
    return None


@both_engines
def test_the_snapshot_that_was_current_when_the_window_began_stays(cloud, apply, engine):
    table = old_table(cloud)
    table.overwrite(batch(4))
    cloud.age(table, timedelta(days=1))
    use_engine(cloud, engine)

    assert apply()["expired_snapshots"] == 2

    assert (ids_as_of(table, 4.9), ids(table)) == ([2, 3], [4])
    cloud.age(table, timedelta(days=5))
    apply()
    assert len(snapshot_ids(table)) == 1


def test_a_snapshot_that_was_rolled_back_from_stays_for_the_window(disk, lakesweep):
    table = old_table(disk)
    table.manage_snapshots().set_current_snapshot(snapshot_id=snapshot_ids(table)[0]).commit()
    with disk.editing(table) as metadata:
        metadata["snapshot-log"][-1]["timestamp-ms"] = metadata["last-updated-ms"] = int(time.time() * 1000)
    disk.policy(RULE)

    assert lakesweep("apply", "--yes").code == 0

    assert (ids_as_of(table, 1), ids(table)) == ([2, 3], [0, 1])


@pytest.mark.parametrize("format", tables.FORMATS)
def test_a_quiet_tables_drop_can_be_undone_after_later_runs(aws, disk, lakesweep, format):
    table = dated.create(format, aws, disk)
    table.table.age(MONTH)
    table.policy(snapshots={"older_than": "7d"}, orphans={"older_than": "3d"})
    wrong = lakesweep("apply", "--yes", "--json").json["run"]
    table.table.age(timedelta(days=6))
    assert lakesweep("apply", "--yes").code == 0

    assert lakesweep("undo", wrong, "--yes").code == 0

    assert table.ids() == [1, 2, 3]


@pytest.mark.parametrize(("overrides", "oldest"), [(False, 2), (True, 4)])
def test_deltas_log_stays_for_30_days_unless_the_table_is_overridden(disk, lakesweep, overrides, oldest):
    log, files = DeltaLog(disk), []
    for id, age in enumerate((50, 40, 20, 10, 1)):
        files += log.append(id, age=age)
        log.checkpoint(*map(add, files), age=age)
    disk.policy(log.scope | {"snapshots": {"older_than": "7d", "override_table": overrides}})

    sweep(lakesweep)

    assert (log.versions()[0], log.ids(oldest)) == (oldest, list(range(oldest)))


@pytest.mark.parametrize("mark", MARKS.values(), ids=MARKS)
def test_a_paused_writers_mark_outlives_our_commits_and_the_aged_data_does_not(disk, lakesweep, mark):
    table = tables.create("iceberg", disk)
    aged = table.append((1, day(-1)))
    table.table.append(table.table.scan().to_arrow().set_column(1, "day", [[day(1)]]), snapshot_properties=mark)
    table.policy(**retention(column="day"), snapshots={"older_than": "5d"})

    for _ in range(2):
        table.age(MONTH)
        sweep(lakesweep)

    assert (last_mark(table.table, mark), table.commits(), aged & disk.files()) == (mark, 1, set())


@both_engines
def test_each_writers_mark_outlives_the_expiry_of_its_snapshot(cloud, lakesweep, engine):
    table = empty_table(cloud)
    marks = [*MARKS.values(), MARKS["flink"] | {"flink.job-id": "another"}]
    for id, mark in enumerate(marks):
        table.append(batch(id), snapshot_properties=mark)
    table.overwrite(batch(9))
    cloud.policy(RULE | {"engine": engine}, athena=ATHENA)

    for _ in range(3):
        cloud.age(table)
        assert lakesweep("apply", "--yes").code == 0
        assert [last_mark(table, mark) for mark in marks] == marks

    assert (ids(table), sum(uri.endswith(".parquet") for uri in cloud.files(table))) == ([9], 1)


def test_a_mark_on_a_branch_stays_on_that_branch(disk, apply):
    table, mark = old_table(disk), MARKS["flink"]
    table.manage_snapshots().create_branch(table.current_snapshot().snapshot_id, "stream").commit()
    table.append(batch(7), snapshot_properties=mark, branch="stream")
    table.append(batch(8), branch="stream")
    disk.age(table)
    disk.policy(RULE)

    apply()

    assert (last_mark(table, mark, "stream"), last_mark(table, mark)) == (mark, None)
    assert (ids(table, table.snapshot_by_name("stream").snapshot_id), ids(table)) == ([2, 3, 7, 8], [2, 3])
