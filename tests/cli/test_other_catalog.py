"""A metadata file that is ahead of our catalog's pointer belongs to a writer in another catalog."""

import pytest
from pyiceberg.catalog.sql import SqlCatalog

from sweeps import ORPHANS_ONLY, RULE, SNAPSHOTS_ONLY, assert_clean, ids, old_table, untouched
from testbed.iceberg import batch
from testbed.lakes import MONTH


def elsewhere(disk, table):
    """The same table, as a second catalog has it."""
    catalog = SqlCatalog("second", uri=f"sqlite:///{disk.folder}/second.db", warehouse=disk.warehouse)
    catalog.create_namespace("db")
    return catalog.register_table("db.t", table.metadata_location)


def commit(disk, table, *rows):
    for row in rows:
        table.append(batch(row))
    disk.age(table)


@pytest.mark.parametrize("rule", [RULE, SNAPSHOTS_ONLY, ORPHANS_ONLY, {"tables": ["db.t"], "compact": {}}])
@pytest.mark.parametrize("commits", [(7,), (7, 8)], ids=["one_ahead", "two_ahead"])
def test_no_job_touches_a_table_that_has_gone_on_in_another_catalog(disk, apply, rule, commits):
    table = old_table(disk)
    commit(disk, table, 4, 5, 6)
    theirs = elsewhere(disk, table)
    commit(disk, theirs, *commits)
    disk.policy(rule)

    with untouched(disk):
        assert "another catalog" in apply(status="refused")["reason"]

    assert ids(theirs) == [2, 3, 4, 5, 6, *commits]


def test_our_own_commits_do_not_switch_the_check_off(disk, apply):
    table = old_table(disk)
    theirs = elsewhere(disk, table)
    disk.policy(RULE)
    apply()
    commit(disk, theirs, 7)

    with untouched(disk):
        assert "another catalog" in apply(status="refused")["reason"]


def test_a_commit_that_failed_is_an_orphan_once_a_writer_has_committed_in_its_place(disk, apply):
    table = old_table(disk)
    commit(disk, elsewhere(disk, table), 7)
    commit(disk, table, 8)
    disk.policy(RULE)

    apply()

    assert_clean(disk, table, (2, 3, 8))


def test_a_commit_of_ours_that_failed_is_not_taken_for_another_catalogs(aws, cloud, apply):
    table = old_table(cloud)
    cloud.policy(RULE)
    aws.faults.deny("glue:UpdateTable")
    apply(status="failed")
    aws.faults.clear()
    cloud.backdate(table.location(), MONTH)

    apply()

    assert_clean(cloud, table)
