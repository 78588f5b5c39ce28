"""Other writers go on while a table is swept. Each test lets one in at a chosen request."""

import itertools

import pytest

from sweeps import RULE, assert_clean, data_files, ids, old_table, snapshot_ids
from testbed.iceberg import batch
from testbed.lakes import MONTH

MOMENTS = {
    "reading_manifests": ("s3:GetObject", ".avro"),
    "listing": ("s3:ListObjectsV2", "s3://lake/"),
    "journalling": ("s3:PutObject", "/intent.json"),
    "committing": ("glue:UpdateTable", ""),
}
either_pace = pytest.mark.parametrize("pace", [(), ("--step-ms", 0)], ids=["at_once", "in_steps"])


@pytest.fixture(params=MOMENTS)
def meanwhile(request, aws, cloud):
    """Runs an action once, at each moment of the sweep in turn."""
    operation, match = MOMENTS[request.param]
    faults = []
    cloud.policy(RULE)
    yield lambda action: faults.append(aws.faults.before(operation, lambda _: action(), match=match))
    assert [fault.hits for fault in faults] == [1]


def commit_file(table, file):
    with table.refresh().transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        append.append_data_file(file)


@either_pace
def test_a_tag_created_during_the_run_keeps_its_snapshot_and_files(cloud, apply, meanwhile, pace):
    table = old_table(cloud)
    first = snapshot_ids(table)[0]
    meanwhile(lambda: table.manage_snapshots().create_tag(first, "rescued").commit())

    assert apply(*pace)["expired_snapshots"] == 1
    assert ids(table, first) == [0, 1]
    assert_clean(cloud, table)


def test_a_rollback_during_the_run_keeps_the_snapshot_it_returns_to(cloud, apply, meanwhile):
    table = old_table(cloud)
    first = snapshot_ids(table)[0]
    meanwhile(lambda: table.manage_snapshots().rollback_to_snapshot(first).commit())

    apply()

    assert ids(table) == [0, 1]
    assert cloud.reachable(table) <= cloud.files()


@either_pace
def test_old_files_committed_during_the_run_are_kept(cloud, apply, meanwhile, pace):
    table = old_table(cloud)
    expiring = data_files(table, snapshot_ids(table)[0])[0].file_path
    orphan = cloud.put(f"{table.location()}/data/slow-writer.parquet", cloud.get(expiring), MONTH)
    meanwhile(lambda: table.add_files([expiring, orphan]))

    apply(*pace)

    assert_clean(cloud, table, [0, 0, 1, 1, 2, 3])


@pytest.mark.parametrize(
    "properties", [{"gc.enabled": "false"}, {"history.expire.min-snapshots-to-keep": "9"}], ids=["gc", "retention"]
)
def test_an_owner_who_asks_to_keep_more_during_the_run_is_obeyed(cloud, lakesweep, meanwhile, properties):
    table = old_table(cloud)
    before, snapshots = cloud.files(), snapshot_ids(table)
    meanwhile(lambda: table.transaction().set_properties(properties).commit_transaction())

    assert lakesweep("apply", "--yes").code == 0
    assert snapshot_ids(table) == snapshots
    assert before <= cloud.files()


def test_a_table_replaced_during_the_run_is_left_alone(aws, cloud, apply, meanwhile):
    table = old_table(cloud)

    def replace():
        cloud.catalog.drop_table("db.t")
        # Glue tells two tables of one name apart only by their version numbers.
        old_table(cloud, rewrites=2, location=table.location())

    meanwhile(replace)

    assert "replaced" in apply(status="failed")["reason"]
    assert not aws.requests("s3:Delete*")


def test_a_file_committed_between_our_commit_and_a_resumed_deletion_is_kept(aws, cloud, apply):
    table = old_table(cloud)
    (file,) = data_files(table, snapshot_ids(table)[0])
    aws.faults.after("glue:UpdateTable", lambda _: commit_file(table, file))
    cloud.policy(RULE)

    apply("--step-ms", 0)

    assert_clean(cloud, table, [0, 1, 2, 3])


@either_pace
def test_a_table_is_cleaned_under_a_streaming_writer(aws, cloud, apply, pace):
    table = old_table(cloud)
    due = snapshot_ids(table)[:2]
    numbers = itertools.count(4)

    def append(_):
        table.refresh().append(batch(next(numbers)))

    aws.s3.page_size = 8
    aws.faults.before("s3:ListObjectsV2", append, match="s3://lake/", times=3)
    aws.faults.before("s3:DeleteObjects", append)
    conflicts = aws.faults.before("glue:UpdateTable", append, times=4)
    cloud.policy(RULE)

    report = apply(*pace)

    assert conflicts.hits == report["deleted"]["abandoned_commit"]["files"] == 4
    assert not set(due) & set(snapshot_ids(table))
    assert_clean(cloud, table, range(2, next(numbers)))


def test_a_commit_that_is_always_rejected_is_a_failure_that_deletes_no_data(aws, cloud, apply):
    table = old_table(cloud)
    before = cloud.files()
    aws.faults.fail("glue:UpdateTable", "ConcurrentModificationException")
    cloud.policy(RULE)

    assert apply(status="failed")["expired_snapshots"] == 0
    assert before <= cloud.files()
    assert len(snapshot_ids(table)) == 3
