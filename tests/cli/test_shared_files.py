"""A file that another table needs stays, whichever job would have taken it, and the rest goes."""

import pytest

from sweeps import ATHENA, ATHENA_RULE, RULE, data_files, empty_table, ids, old_table, untouched
from testbed import archiving, dated, guests
from testbed.aging import NO_HISTORY, sweep
from testbed.iceberg import batch
from testbed.lakes import MONTH, plain

every_guest = pytest.mark.parametrize("guest", guests.FORMATS)


def kept_for(report):
    return {name: tally["files"] for name, tally in report.get("kept_for", {}).items()}


def expiring_file(table):
    return data_files(table, table.snapshots()[0].snapshot_id)[0].file_path


def apply_until_rest(lakesweep):
    """What the last run says of its only table."""
    for _ in range(3):
        outcome = lakesweep("apply", "--yes", "--json")
        assert outcome.code == 0, outcome
    return next(iter(outcome.tables.values()))


@every_guest
@pytest.mark.parametrize("format", dated.FORMATS)
def test_an_aged_file_stays_for_as_long_as_another_table_needs_it(aws, cloud, lakesweep, format, guest):
    table = dated.create(format, aws, cloud)
    shared = table.add(0, -3)
    guests.create(guest, aws, cloud, shared)
    table.policy(**(NO_HISTORY if format in ("iceberg", "delta") else {}))

    report = apply_until_rest(lakesweep)

    assert shared in cloud.files()
    assert kept_for(report).keys() == {guests.NAME}
    assert table.ids() == ([3] if format in ("iceberg", "delta") else [0, 3])
    guests.drop(aws)
    assert kept_for(apply_until_rest(lakesweep)) == {}
    assert (shared in cloud.files(), table.ids()) == (False, [3])


def test_the_plan_and_the_journal_name_the_table_that_keeps_a_file(lake, lakesweep):
    table = old_table(lake)
    shared, stray = expiring_file(table), lake.stray(table)
    guest = guests.importer(lake, shared)
    lake.policy(RULE)

    assert f"{guests.NAME} needs them" in lakesweep("plan").stdout
    assert kept_for(sweep(lakesweep)) == {guests.NAME: 1}

    assert (ids(guest), stray in lake.files()) == ([0, 1], False)


@pytest.mark.parametrize("named_by", ["rule", "hold"])
def test_a_clone_that_only_a_paths_entry_names_is_protected(lake, lakesweep, named_by):
    shared = expiring_file(old_table(lake))
    clone = guests.clone(lake, shared)
    if named_by == "rule":
        lake.policy(RULE, clone.scope | {"snapshots": {"older_than": "90d"}})
    else:
        lake.policy(RULE, holds=[{"name": "case", **clone.scope}])

    assert lakesweep("apply", "--yes", "--tables", "db.t").code == 0

    assert plain(shared) in lake.files()


def test_a_guest_in_another_bucket_and_its_older_snapshots_count(aws, cloud, lakesweep):
    aws.s3.create_bucket("elsewhere")
    shared = expiring_file(old_table(cloud))
    guest = guests.importer(cloud, shared, "s3://elsewhere/guest")
    imported = guest.current_snapshot().snapshot_id
    guest.delete()
    cloud.policy(RULE)

    sweep(lakesweep)

    assert (ids(guest), ids(guest, imported)) == ([], [0, 1])


def test_files_under_an_earlier_data_path_are_no_orphans(disk, lakesweep):
    host = old_table(disk)
    guest = empty_table(disk, guests.NAME, properties={"write.data.path": f"{host.location()}/lodger"})
    guest.append(batch(7))
    guest.transaction().remove_properties("write.data.path").commit_transaction()
    disk.backdate(host.location(), MONTH)
    disk.policy(RULE)

    assert kept_for(sweep(lakesweep)) == {guests.NAME: 1}

    assert ids(guest) == [7]


def test_an_unchanged_table_is_not_read_again_and_a_changed_one_is(aws, cloud, lakesweep):
    host, other = old_table(cloud), old_table(cloud, guests.NAME)
    cloud.policy(RULE)
    sweep(lakesweep)
    cloud.stray(host)
    aws.clear_requests()

    sweep(lakesweep)
    assert aws.requests("s3:*", other.location()) == []

    imported = cloud.stray(host)
    guests.import_file(cloud, other, imported)
    assert kept_for(sweep(lakesweep, status="unchanged")) == {guests.NAME: 1}
    assert imported in cloud.files()


def test_a_file_that_a_known_guest_takes_on_during_the_run_stays(aws, cloud, lakesweep):
    host = old_table(cloud)
    guest, late = guests.importer(cloud, expiring_file(host)), cloud.stray(host)
    cloud.policy(RULE)
    race = aws.faults.after("s3:PutObject", lambda _: guests.import_file(cloud, guest, late), match="intent.json")

    sweep(lakesweep)

    assert (race.hits, late in cloud.files()) == (1, True)
    assert [line["needed_by"] for line in cloud.journal() if line["key"] == late] == [guests.NAME]


def test_a_table_that_cannot_be_read_is_named(aws, cloud, lakesweep):
    old_table(cloud)
    aws.faults.deny("s3:GetObject", match=old_table(cloud, guests.NAME).location())
    cloud.policy(RULE)

    outcome = lakesweep("apply", "--yes", "--json")

    assert [warning.startswith(f"{guests.NAME} could not be read") for warning in outcome.json["warnings"]] == [True]
    assert (outcome.code, outcome.tables["db.t"]["status"]) == (0, "ok")


def test_a_guest_that_can_no_longer_be_read_keeps_the_folders_that_it_pointed_into(aws, cloud, lakesweep):
    shared = expiring_file(old_table(cloud))
    guest = guests.importer(cloud, shared)
    cloud.policy(RULE)
    sweep(lakesweep)
    guest.append(batch(9))
    aws.faults.deny("s3:GetObject", match=guest.location())
    cloud.backdate("s3://lake", MONTH)

    assert lakesweep("apply", "--yes").code == 0

    assert shared in cloud.files()


def test_nothing_is_deleted_while_another_table_fails_to_answer(aws, cloud, lakesweep):
    old_table(cloud)
    aws.faults.fail("s3:GetObject", "InternalError", 500, match=old_table(cloud, guests.NAME).location())
    cloud.policy(RULE)

    with untouched(cloud):
        assert guests.NAME in sweep(lakesweep, status="failed")["reason"]


def test_athena_is_not_asked_to_vacuum_a_table_that_lends_files(aws, cloud, lakesweep):
    guests.importer(cloud, expiring_file(old_table(cloud)))
    cloud.policy(ATHENA_RULE, athena=ATHENA)

    assert guests.NAME in sweep(lakesweep, status="refused")["reason"]

    assert aws.requests("athena:StartQueryExecution") == []


@every_guest
def test_a_file_that_another_table_reads_is_not_sent_offline(aws, cloud, lakesweep, guest):
    table = archiving.dated(aws, cloud, "folder", (400, 500))
    guests.create(guest, aws, cloud, table.files[400])

    assert kept_for(sweep(lakesweep)) == {guests.NAME: 1}

    assert archiving.tagged(aws) == table.by_file({400: "GLACIER_IR", 500: "DEEP_ARCHIVE"})


def test_a_table_whose_file_outside_its_location_is_gone_is_not_fine(lake, lakesweep):
    outside = lake.put(f"{lake.warehouse}/landing/imported.parquet")
    guests.import_file(lake, old_table(lake), outside)
    lake.policy(RULE)
    sweep(lakesweep)
    lake.delete(outside)

    assert "imported.parquet" in sweep(lakesweep, status="refused")["reason"]
    assert lakesweep("audit").code == 1
