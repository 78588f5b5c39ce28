"""An erasure takes the people who were meant, and nobody else, whatever becomes of the table meanwhile."""

from decimal import Decimal

import pyarrow as pa
import pytest

from sweeps import untouched
from testbed import traces
from testbed.aging import NO_HISTORY, NO_LIMIT, day
from testbed.erasing import ADA, SUBJECTS, ZED, certificates, erase, open_requests, people, progress
from testbed.tables import FORMATS, Iceberg, create

every_format = pytest.mark.parametrize("format", FORMATS)
TENANTS = pa.schema([("id", pa.int64()), ("tenant", pa.string()), ("user_id", pa.int64())])


def tenants(format, lake, **options):
    table = create(format, lake, TENANTS, **options)
    table.append((1, "acme", 700102), (2, "birch", 700102), (3, "acme", 700103))
    table.policy(**NO_HISTORY)
    return table


@every_format
@pytest.mark.parametrize("partition", [None, "tenant"])
def test_a_key_of_two_columns_erases_one_tenants_user(disk, lakesweep, format, partition):
    table = tenants(format, disk, partition=partition)
    outcome = erase(lakesweep, "--column", "tenant", column="user_id", values=b"tenant,user_id\nacme,700102\n")
    assert (progress(outcome, "complete")["deleted_rows"], table.ids()) == (1, [2, 3])


@every_format
def test_rows_that_the_files_other_columns_dispute_stop_the_request(disk, lakesweep, format):
    table, asked = tenants(format, disk), {"column": "user_id", "values": b"tenant,user_id\nacme,700102\n"}
    with untouched(disk):
        outcome = erase(lakesweep, **asked)
    assert (outcome.code, "`tenant`" in outcome.stderr, open_requests(disk)) == (2, True, set()), outcome
    progress(erase(lakesweep, "--ignore-column", "tenant", **asked), "complete")
    assert table.ids() == [3]


def test_a_stand_in_with_many_rows_is_refused_and_a_dry_run_shows_the_largest_count(disk, lakesweep):
    table = create("iceberg", disk)
    table.append((0, day(0), ZED), *((id, day(0), "guest") for id in range(1, 61)))
    table.policy(**NO_HISTORY)
    saved = f"{ZED}\nguest\n".encode()
    with untouched(disk):
        refused = erase(lakesweep, values=saved)
        counted = erase(lakesweep, "--dry-run", "--allow-placeholders", values=saved)
    assert (refused.code, "line 2 looks like a placeholder, and 60 rows" in refused.stderr) == (2, True)
    assert counted.json["most_rows"] == {"line": 2, "rows": 60}


@every_format
def test_a_decimal_key_is_compared_as_a_number(disk, lakesweep, format):
    table = create(format, disk, pa.schema([("id", pa.int64()), ("who", pa.decimal128(38, 0))]))
    table.append((1, Decimal(10**25 + 1)), (2, Decimal(10**25 + 2)))
    table.policy(**NO_HISTORY)
    progress(erase(lakesweep, values=(10**25 + 1,)), "complete")
    assert table.ids() == [2]


def test_each_table_may_have_its_own_name_for_the_column(disk, lakesweep):
    first = people("iceberg", disk)
    second = Iceberg(disk, pa.schema([("id", pa.int64()), ("buyer", pa.string())]), name="orders")
    second.append((1, ADA), (2, "bob"))
    disk.policy({"tables": ["db.*"], **NO_HISTORY}, limits=NO_LIMIT)
    assert erase(lakesweep).code == 2
    assert erase(lakesweep, "--column-in", "db.orders=buyer").code == 0
    assert (len(first.ids()), second.ids(), traces.in_files(disk, *SUBJECTS)) == (5, [2], set())


def test_a_column_that_takes_the_keys_name_later_is_not_erased_by(disk, lakesweep):
    table = Iceberg(disk, pa.schema([("id", pa.int64()), ("who", pa.int64()), ("new_who", pa.int64())]))
    table.append((1, 700102, 7), (2, 700103, 700102))
    table.policy(**NO_HISTORY)
    erase(lakesweep, "--store-only", values=(700102,))
    table.table.update_schema().rename_column("who", "old_who").commit()
    table.table.update_schema().rename_column("new_who", "who").commit()
    assert (lakesweep("apply", "--yes").code, table.ids()) == (0, [2])


def test_a_request_follows_its_table_through_a_rename_and_spares_the_one_that_takes_its_name(disk, lakesweep):
    old = people("iceberg", disk)
    erase(lakesweep, "--store-only")
    disk.catalog.rename_table("db.t", "db.before")
    new = disk.catalog.create_table("db.t", old.schema, location=f"{disk.warehouse}/rebuilt")
    new.append(pa.Table.from_pylist([{"id": 9, "who": "flo"}], old.schema))
    disk.policy({"tables": ["db.*"], **NO_HISTORY}, limits=NO_LIMIT)

    assert lakesweep("apply", "--yes").code == 0

    (certificate,) = certificates(disk)
    assert (b"db.before" in disk.get(certificate), traces.in_files(disk, *SUBJECTS)) == (True, set())
    assert new.refresh().scan().to_arrow()["id"].to_pylist() == [9]


def test_a_cancelled_request_loses_its_identifiers_and_erases_nobody(disk, lakesweep):
    table = people("iceberg", disk)
    request = erase(lakesweep, "--store-only").json["erasure"]
    (record,) = open_requests(disk)
    assert disk.path(record).stat().st_mode & 0o777 == 0o600

    assert lakesweep("erase", "--cancel", request).code == 0

    assert (lakesweep("apply", "--yes").code, len(table.ids()), certificates(disk)) == (0, 7, set())
    assert not [uri for uri in traces.in_files(disk, *SUBJECTS) if uri.startswith(disk.state)]
    assert "cancelled" in lakesweep("erase", "--status", request).stdout


def test_a_hold_that_matches_nothing_is_warned_of(disk, lakesweep):
    people("iceberg", disk).policy({"holds": [{"name": "case-7", "tables": ["db.typo"]}]}, **NO_HISTORY)
    assert "case-7" in erase(lakesweep, "--store-only").stderr
