"""What cannot fit in memory is refused by name, with nothing changed, and the other tables go on."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from testbed.aging import NO_HISTORY, NO_LIMIT, day, retention
from testbed.avro import Avro
from testbed.delta import DeltaLog, add
from testbed.hive import HiveTable
from testbed.tables import Delta, Iceberg

ONE_MB = {"LAKESWEEP_MEMORY_MB": "1"}
# Three quarters of a megabyte, by what a rewrite, a log, an audit and a drop hold for each file.
WHOLE, VERSIONS, FACTS, HASHES = 491, 1536, 3072, 12_288


def log_of(lake, files, folder="t"):
    """One aged file is stored, and the log names that many like it."""
    table = DeltaLog(lake, folder)
    model = table.file(0, day(-1))
    table.commit(add(model), *(add(model | {"path": f"{number}.parquet"}) for number in range(1, files)))
    return table


def assert_refused(report, most, things="files"):
    assert f"more than the {most} {things} that 1 MB of memory" in report["reason"]


def test_a_rewrite_of_too_many_files_is_refused_and_a_small_table_is_compacted(disk, lakesweep):
    large, small = Iceberg(disk, partition="id"), Iceberg(disk, name="small")
    large.append(*((id,) for id in range(WHOLE + 1)))
    for id in range(5):
        small.append((id,))
    log = log_of(disk, WHOLE + 1)
    disk.policy({"tables": ["db.*"], "compact": {}}, {**log.scope, "compact": {}})

    outcome = lakesweep("apply", "--yes", "--json", env=ONE_MB)

    reports = outcome.tables
    assert reports.pop(small.name)["status"] == "ok"
    assert [report["status"] for report in reports.values()] == ["refused"] * 2
    for report in reports.values():
        assert_refused(report, WHOLE)
    assert (outcome.code, large.commits(), log.versions(), len(small.files())) == (1, 1, [0, 1], 1)


@pytest.mark.parametrize("files", [HASHES, HASHES + 1])
def test_a_delta_drop_takes_as_many_files_as_fit(disk, lakesweep, files):
    table = log_of(disk, files)
    disk.policy(table.scope | retention(column="day"), limits=NO_LIMIT)

    for command in (["plan"], ["apply", "--yes"]):
        (report,) = lakesweep(*command, "--json", env=ONE_MB).tables.values()

        if files == HASHES:
            assert (report["status"], report["dropped_files"]) == ("ok", files)
        else:
            assert_refused(report, HASHES)
            assert table.versions() == [0, 1]


def test_a_hive_table_of_too_many_partitions_is_refused(aws, cloud, lakesweep):
    table = HiveTable(aws, {"dt": "string"})
    stored = table.add(day(-1))
    more = [{"Values": [str(day(-offset))]} for offset in range(2, WHOLE + 2)]
    for first in range(0, WHOLE, 100):
        batch = more[first : first + 100]
        aws.client("glue").batch_create_partition(DatabaseName="db", TableName="t", PartitionInputList=batch)
    cloud.policy({"tables": ["db.t"]} | retention(column="dt"), limits=NO_LIMIT)

    (report,) = lakesweep("apply", "--yes", "--json", env=ONE_MB).tables.values()

    assert_refused(report, WHOLE, "partitions")
    assert (len(table.partitions()), cloud.files()) == (WHOLE + 1, {stored})


@pytest.mark.parametrize(
    ("sections", "megabytes", "limit"),
    [({"compact": {}}, "1", f"{WHOLE} manifests"), (NO_HISTORY, "97", "16384 files")],
)
def test_too_many_manifests_are_refused_before_any_is_read(disk, lakesweep, sections, megabytes, limit):
    table = Iceberg(disk)
    table.append((0,))
    uri = table.table.current_snapshot().manifest_list
    listing = Avro.parse(disk.get(uri))
    absent = [listing.records[0] | {"manifest_path": f"{uri}.{number}"} for number in range(WHOLE + 1)]
    disk.put(uri, replace(listing, records=absent).encode())
    table.policy(**sections)

    (report,) = lakesweep("apply", "--yes", "--json", env={"LAKESWEEP_MEMORY_MB": megabytes}).tables.values()

    assert report["status"] == "refused"
    assert f"more than the {limit} that {megabytes} MB" in report["reason"]


def test_nothing_is_deleted_that_a_table_too_large_to_read_may_need(aws, cloud, lakesweep):
    owner, borrower = HiveTable(aws, {"dt": "string"}), HiveTable(aws, {"dt": "string"}, "db.borrower")
    shared = owner.add(day(-1))
    borrower.add(day(-1), location=shared.rpartition("/")[0])
    more = [{"Values": [str(number)]} for number in range(WHOLE)]
    for first in range(0, WHOLE, 100):
        batch = more[first : first + 100]
        aws.client("glue").batch_create_partition(DatabaseName="db", TableName="borrower", PartitionInputList=batch)
    cloud.policy({"tables": ["db.t"]} | retention(column="dt"), limits=NO_LIMIT)

    outcome = lakesweep("apply", "--yes", "--json", env=ONE_MB)

    assert (outcome.code, cloud.files()) == (1, {shared})
    assert_refused(outcome.tables["db.t"], WHOLE, "partitions")
    assert "which files db.borrower needs" in outcome.tables["db.t"]["reason"]


def test_nothing_is_deleted_while_a_delta_table_has_too_long_a_log_to_read(disk, lakesweep):
    owner, other = Iceberg(disk), log_of(disk, 1, "other")
    (file,) = owner.append((0,))
    owner.delete("id = 0")
    for version in range(2, VERSIONS + 1):
        disk.put(f"{other.location}/_delta_log/{version:020}.json", b'{"commitInfo":{}}')
    disk.policy(owner.scope | NO_HISTORY, other.scope | NO_HISTORY, limits=NO_LIMIT)

    report = lakesweep("apply", "--yes", "--json", env=ONE_MB).tables[owner.name]

    assert (report["status"], file in disk.files()) == ("failed", True)
    assert "/other needs" in report["reason"]


def test_a_delta_log_of_too_many_files_is_refused(disk, lakesweep):
    table = log_of(disk, 1)
    for version in range(2, VERSIONS + 1):
        disk.put(f"{table.location}/_delta_log/{version:020}.json", b'{"commitInfo": {}}')
    disk.policy(table.scope | NO_HISTORY, limits=NO_LIMIT)

    (report,) = lakesweep("apply", "--yes", "--json", env=ONE_MB).tables.values()

    assert_refused(report, VERSIONS)


def test_an_erasure_that_cannot_list_a_folder_gives_no_certificate(disk, lakesweep):
    table = log_of(disk, 1)
    for number in range(WHOLE):
        disk.put(f"{table.location}/stray-{number}")
    disk.policy(table.scope | NO_HISTORY, limits=NO_LIMIT)
    (lakesweep.folder / "people.txt").write_text("123456")

    arguments = ("--tables", "*", "--column", "id", "--values", "people.txt", "--yes", "--json")
    outcome = lakesweep("erase", *arguments, env=ONE_MB)

    assert outcome.code == 1
    assert f"more than the {WHOLE} files" in outcome.stdout
    assert not [uri for uri in disk.files() if "certificate" in uri]


def test_an_audit_takes_large_tables_one_at_a_time_and_names_one_that_is_too_large(disk, lakesweep):
    tables = [log_of(disk, FACTS + (name == "c"), name) for name in "abc"]
    for table in tables[:2]:
        for number in range(1, FACTS):
            disk.put(f"{table.location}/{number}.parquet")
    disk.policy(*(table.scope | retention(column="day") for table in tables))

    *fitting, large = lakesweep("audit", "--json", "--grace", "0d", env=ONE_MB).json["tables"]

    assert [(own["status"], own["overdue"]["files"]) for own in fitting] == [("overdue", FACTS)] * 2
    assert large["status"] == "unaudited"
    assert_refused(large, FACTS)


@pytest.mark.parametrize(("megabytes", "page_mb", "status"), [(64, 1, "ok"), (64, 80, "failed"), (256, 80, "ok")])
def test_a_page_must_fit(disk, lakesweep, megabytes, page_mb, status):
    """The column unpacks to 80 MB either way."""
    table = Delta(disk, properties={})
    (file,) = table.append((0, day(-1)), (1, day(1)))
    rows = pa.table({"id": range(80), "day": [day(-1)] + [day(1)] * 79, "who": ["x" * (1 << 20)] * 80})
    stored = pa.BufferOutputStream()
    pq.write_table(rows, stored, use_dictionary=False, write_statistics=False, write_batch_size=page_mb)
    body = stored.getvalue().to_pybytes()
    disk.put(file, body)
    table.commit(add(table.adds()[file] | {"size": len(body), "stats": None}))
    table.policy(**retention(column="day", rows=True))

    (report,) = lakesweep("apply", "--yes", "--json", env={"LAKESWEEP_MEMORY_MB": str(megabytes)}).tables.values()

    assert report["status"] == status, report
    assert table.stored_ids() == list(range(status == "ok", 80))
    assert status == "ok" or "there is room for 64 MB" in report["reason"]
