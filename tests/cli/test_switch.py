"""`stop` and `resume`: one switch ends every commit and deletion, even in the middle of a run."""

import pytest

from sweeps import RULE, old_table, snapshot_ids, untouched
from testbed import dated, tables
from testbed.aging import day, sweep


@pytest.mark.parametrize("format", dated.FORMATS)
def test_nothing_goes_between_stop_and_resume(aws, cloud, lakesweep, format):
    table = dated.create(format, aws, cloud)
    assert lakesweep("stop", "--reason", "incident 7").code == 0

    with untouched(cloud):
        reason = sweep(lakesweep, status="skipped")["reason"]

    assert "incident 7" in reason and "lakesweep resume" in reason
    assert table.ids() == [1, 2, 3]
    assert lakesweep("resume").code == 0
    sweep(lakesweep)
    assert table.ids() == [3]


def test_the_switch_needs_no_policy_and_may_be_thrown_twice(lake, lakesweep):
    for command in ("resume", "stop", "stop"):
        assert lakesweep(command, "--state", lake.state).code == 0
    table = tables.create("iceberg", lake)
    table.append((1, day(0)))
    table.append((2, day(0)))
    table.policy(compact={})

    with untouched(lake):
        sweep(lakesweep, status="skipped")


def test_a_stop_during_the_listing_prevents_the_commit(aws, cloud, lakesweep):
    table = old_table(cloud)
    cloud.policy(RULE)
    fault = aws.faults.before("s3:ListObjectsV2", lambda _: lakesweep("stop"), match="db.db/t")

    with untouched(cloud):
        sweep(lakesweep, status="skipped")

    assert (fault.hits, len(snapshot_ids(table))) == (1, 3)


def test_a_stop_after_the_commit_prevents_the_deletion_and_a_later_run_finishes_it(aws, cloud, lakesweep):
    table = old_table(cloud)
    cloud.policy({key: value for key, value in RULE.items() if key != "orphans"})
    before = cloud.files()
    aws.faults.after("glue:UpdateTable", lambda _: lakesweep("stop"))

    outcome = lakesweep("apply", "--yes", "--json")

    assert "lakesweep resume" in outcome.tables["db.t"]["reason"]
    assert (before <= cloud.files(), len(snapshot_ids(table))) == (True, 1)
    lakesweep("resume")
    sweep(lakesweep)
    assert cloud.files() == cloud.reachable(table)


def test_an_empty_folder_stays_between_stop_and_resume(aws, cloud, lakesweep):
    table = dated.create("folder", aws, cloud)
    sweep(lakesweep)
    marker = f"{table.location}/{day(-2):%Y/%m/%d}/"
    aws.s3.put(marker, b"")
    lakesweep("stop")

    sweep(lakesweep, status="skipped")

    assert marker in aws.s3.uris(table.location)
    lakesweep("resume")
    assert lakesweep("apply", "--yes").code == 0
    assert marker not in aws.s3.uris(table.location)


def test_a_switch_that_cannot_be_read_stops_deletion_and_is_a_failure(aws, cloud, lakesweep):
    table = dated.create("folder", aws, cloud)
    fault = aws.faults.deny("s3:GetObject", match="stop.json")

    outcome = lakesweep("apply", "--yes", "--json")

    assert (outcome.code, fault.hits > 0, table.ids()) == (1, True, [1, 2, 3])


def test_a_stop_that_cannot_be_written_is_a_failure(aws, cloud, lakesweep):
    aws.faults.deny("s3:PutObject", match="stop.json")
    outcome = lakesweep("stop", "--state", cloud.state)
    assert (outcome.code, "stop.json" in outcome.stderr) == (1, True)


def test_an_empty_object_is_a_stop_and_undo_works_in_spite_of_it(aws, disk, lakesweep):
    table = dated.create("iceberg", aws, disk)
    wrong = lakesweep("apply", "--yes", "--json").json["run"]
    disk.put(f"{disk.state}/stop.json", b"")

    assert lakesweep("undo", wrong, "--yes").code == 0

    sweep(lakesweep, status="skipped")
    assert table.ids() == [1, 2, 3]
