"""Doubt keeps data: what the guard refuses, and the damage that stops a table."""

import io
import json

import fastavro
import pytest

from sweeps import RULE, assert_clean, data_files, empty_table, ids, old_table, snapshot_ids, untouched, use_engine
from testbed.avro import Avro
from testbed.iceberg import batch
from testbed.lakes import MONTH, plain


def test_two_tables_at_one_location_are_both_refused(lake, lakesweep):
    location = old_table(lake).location()
    lake.catalog.rename_table("db.t", "db.renamed")
    old_table(lake, location=location)
    lake.policy(RULE)

    with untouched(lake):
        outcome = lakesweep("apply", "--yes", "--json")

    assert outcome.code == 1
    assert [table["status"] for table in outcome.tables.values()] == ["refused", "refused"]
    assert "db.renamed" in outcome.tables["db.t"]["reason"]


@pytest.mark.parametrize(("ours", "theirs"), [("a", "a/data/b"), ("a/b", "a"), ("a", "a/_b")])
def test_a_table_above_or_below_one_that_no_rule_names_is_refused(lake, apply, ours, theirs):
    old_table(lake, location=f"{lake.warehouse}/{ours}")
    old_table(lake, "other.u", location=f"{lake.warehouse}/{theirs}")
    lake.policy(RULE)

    with untouched(lake):
        assert "other.u" in apply("--tables", "db.t", status="refused")["reason"]


@pytest.mark.parametrize("engine", ["native", "athena"])
@pytest.mark.parametrize("spelling", ["s3://lake/a/export", "s3a://lake/a/export/", "s3://lake/"])
def test_a_hive_table_that_shares_the_folder_is_respected_by_both_engines(aws, glue, cloud, apply, engine, spelling):
    old_table(cloud, location="s3://lake/a")
    glue.create_database(DatabaseInput={"Name": "other"})
    glue.create_table(DatabaseName="other", TableInput={"Name": "u", "StorageDescriptor": {"Location": spelling}})
    cloud.put("s3://lake/a/export/rows.csv", age=MONTH)
    use_engine(cloud, engine)

    with untouched(cloud):
        assert "other.u" in apply(status="refused")["reason"]
    assert not aws.athena.queries


def test_a_table_into_which_another_writes_its_data_is_refused(lake, apply):
    table = old_table(lake)
    guest = old_table(lake, "other.u", properties={"write.data.path": f"{table.location()}/data/guest"})
    lake.backdate(table.location(), MONTH)
    lake.policy(RULE)

    with untouched(lake):
        assert "other.u" in apply(status="refused")["reason"]
    assert ids(guest) == [2, 3]


def test_a_guests_data_path_is_found_when_only_its_metadata_file_names_it(cloud, apply):
    table = old_table(cloud)
    guest = old_table(cloud, "other.u", properties={"write.data.path": f"{table.location()}/data/guest"})
    cloud.catalog.drop_table("other.u")
    cloud.register("other.u", guest.metadata_location)
    cloud.stray(table, "data/guest/uncommitted.parquet")
    cloud.policy(RULE)

    with untouched(cloud):
        assert "other.u" in apply(status="refused")["reason"]


def test_a_neighbour_whose_name_only_starts_the_same_is_no_overlap(lake, apply):
    table, neighbour = old_table(lake), old_table(lake, "db.t2")
    lake.policy(RULE | {"tables": ["db.t"]})

    with untouched(lake, neighbour):
        apply()
    assert_clean(lake, table)


@pytest.mark.parametrize("below", ["", "/nested"])
@pytest.mark.parametrize("codec", ["none", "gzip"])
def test_an_iceberg_table_that_the_catalog_does_not_know_is_found_by_its_files(lake, apply, below, codec):
    table = old_table(lake)
    properties = {"write.metadata.compression-codec": codec}
    old_table(lake, "db.gone", location=table.location() + below, properties=properties)
    lake.catalog.drop_table("db.gone")
    lake.policy(RULE)

    with untouched(lake):
        assert "another table" in apply(status="refused")["reason"]


@pytest.mark.parametrize("key", ["x/_delta_log/00000000000000000000.json", ".hoodie/hoodie.properties"])
def test_the_log_of_another_format_inside_the_table_is_a_refusal(lake, apply, key):
    lake.stray(old_table(lake), key)
    lake.policy(RULE)

    with untouched(lake):
        assert key in apply(status="refused")["reason"]


def test_a_catalog_that_lags_behind_the_table_is_a_refusal(lake, apply):
    table = old_table(lake)
    stale = table.metadata_location
    table.append(batch(4))
    table.append(batch(5))
    lake.backdate(table.location(), MONTH)
    lake.catalog.drop_table("db.t")
    lake.register("db.t", stale)
    lake.policy(RULE)

    with untouched(lake):
        assert "another catalog" in apply(status="refused")["reason"]


def test_a_copy_that_still_points_at_the_original_is_refused(lake, apply):
    original = old_table(lake, "other.u")
    lake.catalog.drop_table("other.u")
    lake.register(
        "db.t", lake.put(f"{lake.warehouse}/copy/metadata/v1.metadata.json", lake.get(original.metadata_location))
    )
    lake.policy(RULE)

    with untouched(lake):
        assert "copy" in apply(status="refused")["reason"]


def test_a_table_at_the_root_of_a_bucket_is_refused(cloud, apply):
    old_table(cloud, location="s3://lake")
    cloud.policy(RULE)

    with untouched(cloud):
        assert "root" in apply(status="refused")["reason"]


def test_a_table_that_holds_our_own_state_is_refused(lake, apply):
    table = old_table(lake)
    lake.policy(RULE, state=f"{table.location()}/state")
    before = lake.files()

    assert "`state`" in apply(status="refused")["reason"]
    assert before <= lake.files()


def test_a_symbolic_link_is_never_followed(disk, apply):
    table = old_table(disk)
    precious = disk.put(f"{disk.warehouse}/precious/file", age=MONTH)
    disk.path(f"{table.location()}/data/link").symlink_to(disk.path(precious).parent)
    disk.policy(RULE)

    with untouched(disk):
        assert "symbolic link" in apply(status="refused")["reason"]


def test_an_unreadable_database_refuses_every_table_until_the_policy_leaves_it_out(aws, cloud, apply):
    table = old_table(cloud)
    cloud.catalog.create_namespace("secret")
    aws.faults.deny("glue:GetTables", match="secret")
    cloud.policy(RULE)
    with untouched(cloud):
        reason = apply(status="refused")["reason"]
    assert "`secret`" in reason
    assert "catalog.ignore_databases" in reason

    cloud.policy(RULE, catalog={"type": "glue", "ignore_databases": ["secret"]})
    apply()
    assert_clean(cloud, table)


def test_a_newer_format_version_is_refused(lake, apply):
    with lake.editing(old_table(lake)) as metadata:
        metadata["format-version"] = 4
    lake.policy(RULE)

    with untouched(lake):
        assert "version 4" in apply(status="refused")["reason"]


def test_a_live_file_that_the_listing_lacks_stops_the_table(lake, apply):
    table = old_table(lake)
    missing = data_files(table)[0].file_path
    lake.delete(missing)
    lake.policy(RULE)

    with untouched(lake):
        assert missing in apply(status="refused")["reason"]


def without_last_block(body):
    """Still valid Avro: the cut falls between two blocks."""
    body = Avro.parse(body).encode(block_bytes=1)
    return body[: list(fastavro.block_reader(io.BytesIO(body)))[-1].offset]


DAMAGE = {
    "absent": None,
    "empty": lambda body: b"",
    "garbage": lambda body: b"not avro" * 100,
    "cut_in_a_block": lambda body: body[:-25],
    "cut_between_blocks": without_last_block,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("target", ["manifest_list", "manifest"])
def test_a_damaged_file_of_a_kept_snapshot_stops_the_table(disk, apply, target, damage):
    table = old_table(disk)
    table.append(batch(4))
    disk.age(table)
    snapshot = table.current_snapshot()
    uri = snapshot.manifest_list if target == "manifest_list" else snapshot.manifests(table.io)[0].manifest_path
    if DAMAGE[damage]:
        disk.put(uri, DAMAGE[damage](disk.get(uri)))
    else:
        disk.delete(uri)
    disk.policy(RULE)

    with untouched(disk):
        assert uri.rpartition("/")[2] in apply(status="failed")["reason"]


@pytest.mark.parametrize("damage", ["empty", "garbage", "cut_in_a_block"])
def test_an_expired_manifest_of_deleted_entries_alone_is_still_checked(disk, apply, damage):
    table = old_table(disk)
    (uri,) = (
        manifest.manifest_path
        for snapshot in table.snapshots()[:-1]
        for manifest in snapshot.manifests(table.io)
        if not (manifest.has_added_files() or manifest.has_existing_files())
    )
    disk.put(uri, DAMAGE[damage](disk.get(uri)))
    disk.policy(RULE)

    with untouched(disk):
        assert uri.rpartition("/")[2] in apply(status="failed")["reason"]


@pytest.mark.parametrize("deleted", [0, 1000])
def test_a_kept_list_that_counts_no_files_costs_none(disk, apply, deleted):
    table = old_table(disk)
    uri = table.current_snapshot().manifest_list
    listed = Avro.parse(disk.get(uri))
    for manifest in listed.records:
        manifest.update(added_files_count=0, existing_files_count=0, deleted_files_count=deleted)
    disk.put(uri, listed.encode(), age=MONTH)
    with disk.editing(table) as metadata:
        metadata["snapshots"][-1]["summary"] = {"operation": "append"}
    live = {plain(file.file_path) for file in data_files(table)}
    disk.policy(RULE)

    apply()

    assert live and live <= disk.files(table)


def test_a_codec_that_we_cannot_read_stops_the_table(disk, apply):
    old_table(disk, properties={"write.avro.compression-codec": "bzip2"})
    disk.policy(RULE)

    with untouched(disk):
        assert "bzip2" in apply(status="failed")["reason"]


@pytest.mark.parametrize("operation", ["s3:GetObject", "s3:ListObjectsV2"])
def test_a_denied_read_stops_the_table(aws, cloud, apply, operation):
    old_table(cloud)
    aws.s3.page_size = 3
    aws.faults.deny(operation, match="s3://lake/", skip=2)
    cloud.policy(RULE)

    with untouched(cloud):
        assert "AccessDenied" in apply(status="failed")["reason"]


@pytest.mark.parametrize("lost", ["snapshots", "current"])
def test_metadata_that_contradicts_itself_stops_the_table(disk, apply, lost):
    table = old_table(disk)
    first = snapshot_ids(table)[0]
    with disk.editing(table) as metadata:
        metadata.update({"snapshots": []} if lost == "snapshots" else {"current-snapshot-id": first})
    disk.policy(RULE)

    with untouched(disk):
        assert "current snapshot" in apply(status="failed")["reason"]


def test_one_broken_table_does_not_stop_the_others(lake, lakesweep):
    broken, sound = old_table(lake, "db.a"), old_table(lake)
    empty_table(lake, "db.new")
    lake.put(broken.metadata_location, json.dumps(lake.metadata(broken)).encode()[:-40])
    lake.policy(RULE)

    with untouched(lake, broken):
        outcome = lakesweep("apply", "--yes", "--json")

    assert outcome.code == 1
    statuses = {name: table["status"] for name, table in outcome.tables.items()}
    assert statuses == {"db.a": "failed", "db.new": "unchanged", "db.t": "ok"}
    assert_clean(lake, sound)
