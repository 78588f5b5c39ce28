"""One run at a time changes a table. The simulation covers holders that stall."""

import fcntl
import uuid

import pytest

from sweeps import RULE, assert_clean, old_table, untouched
from testbed import dated, tables
from testbed.aging import sweep
from testbed.delta import DeltaLog, add, remove
from testbed.erasing import erase, people
from testbed.undoing import run


@pytest.fixture(params=["s3", "disk"])
def lake(request, cloud):
    """Tables on S3, with the state in either place."""
    if request.param == "disk":
        cloud.state = f"file://{cloud.folder}/state"
    return cloud


def held_at_its_commit(aws, lakesweep, *command):
    gate = aws.faults.block("glue:UpdateTable")
    process = lakesweep.spawn(*command, "--yes")
    gate.wait()
    return process, gate


def test_a_second_run_skips_the_busy_table_by_name_and_sweeps_the_others(aws, lake, lakesweep):
    busy, free = old_table(lake), old_table(lake, "db.u")
    lake.policy(RULE)
    first, gate = held_at_its_commit(aws, lakesweep, "apply", "--tables", "db.t")

    with untouched(lake, busy):
        second = lakesweep("apply", "--yes", "--json")

    assert (second.code, second.tables["db.t"]["status"]) == (0, "skipped")
    assert "another run (20" in second.tables["db.t"]["reason"]
    assert_clean(lake, free)
    gate.release()
    assert first.wait() == 0
    assert_clean(lake, busy)


def test_a_second_undo_exits_1_and_doubles_nothing(aws, lake, lakesweep):
    table = dated.create("iceberg", aws, lake)
    wrong = run(lakesweep)
    first, gate = held_at_its_commit(aws, lakesweep, "undo", wrong)

    second = lakesweep("undo", wrong, "--yes")

    assert (second.code, "another run" in second.stdout) == (1, True)
    gate.release()
    assert (first.wait(), table.ids()) == (0, [1, 2, 3])


def test_an_erasure_beside_a_sweep_exits_1(aws, lake, lakesweep):
    table = people("iceberg", lake)
    table.policy(compact={}, snapshots={"older_than": "0s"})
    held_at_its_commit(aws, lakesweep, "apply")

    with untouched(lake):
        outcome = erase(lakesweep)

    assert (outcome.code, "another run" in outcome.stdout) == (1, True)


def test_the_lease_of_a_killed_run_is_taken_over(aws, lake, lakesweep):
    table = old_table(lake)
    lake.policy(RULE)
    killed, gate = held_at_its_commit(aws, lakesweep, "apply")
    killed.kill()
    killed.wait()
    gate.drop()

    sweep(lakesweep)

    assert len(table.refresh().snapshots()) == 1


def test_a_plan_takes_no_lease_and_waits_for_none(aws, cloud, lakesweep):
    old_table(cloud)
    cloud.policy(RULE)
    held_at_its_commit(aws, lakesweep, "apply")

    assert sweep(lakesweep, plan=True)["expired_snapshots"] == 2


def test_a_file_that_a_delta_writer_restores_after_the_decision_stays(aws, cloud, lakesweep):
    log = DeltaLog(cloud)
    restored, gone = log.append(1, 2)
    log.commit(remove(restored), remove(gone))
    cloud.policy(log.scope | {"snapshots": {"older_than": "7d"}})
    race = aws.faults.after("s3:GetObject", lambda _: log.commit(add(restored), age=0), match="/files-0.json")

    sweep(lakesweep)

    assert (race.hits, log.ids(), log.uri(gone) in cloud.files()) == (1, [1], False)


def test_temporary_files_of_a_killed_run_go_and_those_of_a_live_one_stay(disk, lakesweep):
    table = tables.create("iceberg", disk)
    table.append((1,))
    table.append((2,))
    table.policy(snapshots={"older_than": "0s"})
    sweep(lakesweep)
    (lease,) = disk.sizes(f"{disk.state}/leases")
    disk.put(lease, b'{"version": 1, "run": "20200101T000000000Z-00000000"}')
    dead, live = (disk.put(f"{table.location}/data/.lakesweep-{uuid.uuid4()}.tmp") for _ in range(2))
    table.append((3,))

    with disk.path(live).open() as writer:
        fcntl.flock(writer, fcntl.LOCK_EX)
        sweep(lakesweep)

    assert disk.files() & {dead, live} == {live}
