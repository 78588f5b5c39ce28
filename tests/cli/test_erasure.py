"""`erase` with ages of zero: the subjects leave everything that held them, and nobody else does."""

import json
from datetime import date
from uuid import UUID

import pyarrow as pa
import pytest

from sweeps import untouched
from testbed import traces
from testbed.aging import NO_HISTORY, NO_LIMIT, day
from testbed.erasing import ADA, OTHERS, SUBJECTS, ZED, certificates, erase, open_requests, people, progress
from testbed.iceberg_deletes import delete_equal
from testbed.lakes import plain
from testbed.tables import FORMATS, Delta, Iceberg, create

every_format = pytest.mark.parametrize("format", FORMATS)


@every_format
def test_one_command_removes_the_subjects_and_certifies_it(lake, lakesweep, format):
    table = people(format, lake)
    others = table.rows("id = 2 OR id > 3")
    (clean,) = table.files() - traces.in_files(lake, *SUBJECTS)

    outcome = erase(lakesweep)

    erasure = progress(outcome, "complete")
    assert (erasure["deleted_rows"], erasure["traces"]) == (2, 0)
    assert erasure["objects_scanned"] >= len(lake.sizes(table.location))
    assert "writers" in outcome.stderr
    assert table.rows() == others
    assert clean in lake.files()
    assert (traces.in_files(lake, *SUBJECTS), open_requests(lake)) == (set(), set())
    assert certificates(lake) == {plain(outcome.json["certificate"])}
    certificate = lake.get(plain(outcome.json["certificate"])).decode()
    assert json.loads(certificate)["version"] == 1
    assert all(text in certificate for text in (outcome.json["erasure"], table.name, "objects_scanned"))


@every_format
def test_no_version_in_either_bucket_holds_a_subject(aws, cloud, lakesweep, format):
    traces.keep_versions(aws)
    table = people(format, cloud)
    copy = cloud.put(f"{table.location}/_notes", ADA.encode())
    cloud.put(copy, b"an earlier version")
    cloud.put(copy, b"nothing to see")
    aws.s3.page_size = 3

    progress(erase(lakesweep), "complete")

    assert traces.in_versions(aws, *SUBJECTS) == set()
    assert (table.ids(), cloud.get(copy)) == (OTHERS, b"nothing to see")
    assert [version.value for version in aws.s3.noncurrent(copy)[copy]] == [b"an earlier version"]


@every_format
@pytest.mark.parametrize("how", ["masked", "rewritten", "dropped"])
def test_a_subject_that_a_delete_has_only_hidden_is_erased(disk, lakesweep, format, how):
    table = people(format, disk)
    deletes = {"rewritten": "id = 1 OR id = 3", "dropped": "id < 6"}
    table.delete(deletes[how]) if how in deletes else table.mask(1, 3, 4)
    rows = table.rows()
    assert traces.in_files(disk, *SUBJECTS)

    assert progress(erase(lakesweep), "complete")["deleted_rows"] == 0

    assert (table.rows(), traces.in_files(disk, *SUBJECTS)) == (rows, set())


def test_an_equality_delete_that_names_a_subject_goes_and_its_other_rows_stay_deleted(disk, lakesweep):
    table = people("iceberg", disk)
    delete_equal(table.table, next(iter(table.data_files().values())), who=[ADA, "di"])

    progress(erase(lakesweep), "complete")

    assert (table.ids(), traces.in_files(disk, *SUBJECTS)) == ([2, 4, 5, 7], set())


def test_a_checkpoint_and_the_change_feed_lose_the_subjects(disk, lakesweep):
    table = people("delta", disk, properties={"delta.enableChangeDataFeed": "true"})
    table.delete("id = 1")
    table.checkpoint()
    holders = traces.in_files(disk, *SUBJECTS)
    assert all(any(part in uri for uri in holders) for part in ("_change_data/", ".checkpoint."))

    progress(erase(lakesweep), "complete")

    assert traces.in_files(disk, *SUBJECTS) == set()
    table.append((8, day(3), "flo"))
    assert table.ids() == [*OTHERS, 8]


def test_the_predicate_of_an_earlier_delete_leaves_the_log(disk, lakesweep):
    table = people("delta", disk)
    table.delete(f"who = '{ZED}'")
    assert ZED in json.dumps(table.actions("commitInfo"))
    progress(erase(lakesweep, values=(ZED,)), "complete")
    assert (table.ids(), traces.in_files(disk, ZED)) == ([1, *OTHERS], set())


@every_format
def test_an_orphan_that_holds_a_subject_goes(disk, lakesweep, format):
    table = people(format, disk)
    holder = min(table.files() & traces.in_files(disk, ADA))
    orphan = disk.put(holder.replace(".parquet", "-failed.parquet"), disk.get(holder))
    progress(erase(lakesweep), "complete")
    assert orphan not in disk.files()


@every_format
def test_an_identifier_that_is_a_partition_value_leaves_paths_metadata_and_the_journal(aws, cloud, lakesweep, format):
    traces.keep_versions(aws)
    table = people(format, cloud, partition="who")

    progress(erase(lakesweep), "complete")

    assert (table.ids(), traces.in_versions(aws, *SUBJECTS)) == (OTHERS, set())
    assert cloud.journal()


@every_format
def test_no_folder_on_disk_keeps_the_name_of_a_subject(disk, lakesweep, format):
    people(format, disk, partition="who")
    progress(erase(lakesweep), "complete")
    assert not traces.holds([str(path) for path in disk.folder.rglob("*")], *SUBJECTS)


@every_format
def test_only_equal_values_are_erased(disk, lakesweep, format):
    table = create(format, disk)
    near = ["user-471", "user-47110", "user 4711", "user_4711", "", None]
    table.append(*((id, day(0), who) for id, who in enumerate([*near, "user-4711"])))
    table.policy(**NO_HISTORY)
    assert progress(erase(lakesweep, values=("user-4711",)), "complete")["deleted_rows"] == 1
    assert table.ids() == list(range(len(near)))


@pytest.mark.parametrize(
    ("format", "kind", "subject", "other"),
    [
        *((format, pa.int64(), -7_345_678_901_234, 7) for format in FORMATS),
        *((format, pa.int32(), 1_987_654_321, 7) for format in FORMATS),
        *((format, pa.date32(), date(1931, 7, 23), day(0)) for format in FORMATS),
        ("iceberg", pa.uuid(), UUID("f79c3e09-677c-4bbd-a479-3f349cb785e7"), UUID(int=7)),
    ],
    ids=str,
)
def test_an_identifier_is_compared_as_its_columns_type(disk, lakesweep, format, kind, subject, other):
    table = create(format, disk, pa.schema([("id", pa.int64()), ("who", kind)]))
    table.append(*((id, getattr(who, "bytes", who)) for id, who in enumerate((subject, other, None))))
    table.policy(**NO_HISTORY)
    progress(erase(lakesweep, values=(subject,)), "complete")
    assert (table.ids(), traces.in_files(disk, subject)) == ([1, 2], set())


@every_format
def test_a_small_number_is_not_mistaken_for_a_count_or_a_version(disk, lakesweep, format):
    table = people(format, disk)
    (lakesweep.folder / "ids.txt").write_text("1\n2\n3\n")
    outcome = lakesweep("erase", "--tables", "*", "--column", "id", "--values", "ids.txt", "--yes", "--json")
    progress(outcome, "complete")
    assert table.ids() == [4, 5, 6, 7]


@every_format
def test_a_dotted_column_leads_into_a_struct(disk, lakesweep, format):
    table = create(format, disk, pa.schema([("id", pa.int64()), ("user", pa.struct([("name", pa.string())]))]))
    table.append((1, {"name": ADA}), (2, {"name": "bob"}), (3, {"name": None}), (4, None))
    expected = table.rows("id > 1")
    table.policy(**NO_HISTORY)
    progress(erase(lakesweep, column="user.name"), "complete")
    assert (table.rows(), traces.in_files(disk, ADA)) == (expected, set())


def test_a_column_is_followed_through_a_rename(disk, lakesweep):
    table = people("iceberg", disk)
    table.table.update_schema().rename_column("who", "person").commit()
    progress(erase(lakesweep, column="person"), "complete")
    assert (table.ids(), traces.in_files(disk, *SUBJECTS)) == (OTHERS, set())


def test_a_file_without_statistics_is_searched(disk, lakesweep):
    table = people("iceberg", disk, properties={"write.metadata.metrics.default": "none"})
    progress(erase(lakesweep), "complete")
    assert (table.ids(), traces.in_files(disk, *SUBJECTS)) == (OTHERS, set())


@every_format
def test_a_table_of_nobody_else_ends_empty_whatever_the_drop_limit(disk, lakesweep, format):
    table = create(format, disk)
    table.append((1, day(0), ADA), (2, day(0), ZED))
    table.policy({"limits": {"allow_short_ages": True}}, **NO_HISTORY)
    progress(erase(lakesweep), "complete")
    assert (table.ids(), traces.in_files(disk, *SUBJECTS)) == ([], set())


def test_one_request_covers_the_tables_that_it_names_and_no_others(disk, lakesweep):
    iceberg, delta, spared = Iceberg(disk, name="a1"), Delta(disk, name="b1"), Iceberg(disk, name="c2")
    for table in (iceberg, delta, spared):
        table.append((1, day(0), ADA), (2, day(0), "bob"))
    disk.policy(*(table.scope | NO_HISTORY for table in (iceberg, delta, spared)), limits=NO_LIMIT)

    with untouched(disk, spared.table):
        outcome = erase(lakesweep, tables="*1")

    assert (outcome.code, set(outcome.tables)) == (0, {iceberg.name, delta.name})
    assert (iceberg.ids(), delta.ids(), spared.ids()) == ([2], [2], [1, 2])


@every_format
def test_a_dry_run_counts_the_rows_and_keeps_no_request(disk, lakesweep, format):
    people(format, disk)
    with untouched(disk):
        outcome = erase(lakesweep, "--dry-run")
    (report,) = outcome.tables.values()
    assert report["erasures"][0]["deleted_rows"] == 2
    assert disk.sizes(f"{disk.state}/erasures") == {}


def test_nothing_is_erased_or_stored_without_a_yes(disk, lakesweep):
    people("iceberg", disk)
    (lakesweep.folder / "people.txt").write_text(ADA)
    with untouched(disk):
        outcome = lakesweep("erase", "--tables", "db.t", "--column", "who", "--values", "people.txt", input="n\n")
    assert (outcome.code != 0, open_requests(disk)) == (True, set())


@pytest.mark.parametrize(
    ("keys", "named"), [({"column": "whom"}, "whom"), ({"tables": "db.absent"}, "db.absent")], ids=["column", "table"]
)
def test_a_request_that_fits_no_table_is_never_certified(disk, lakesweep, keys, named):
    people("iceberg", disk)
    with untouched(disk):
        outcome = erase(lakesweep, **keys)
    assert (outcome.code != 0, named in outcome.stdout + outcome.stderr) == (True, True), outcome
    assert (certificates(disk), open_requests(disk)) == (set(), set())
