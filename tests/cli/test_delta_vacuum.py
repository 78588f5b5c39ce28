"""A Delta vacuum deletes what no version inside the window needs, and commits nothing."""

from contextlib import contextmanager
from datetime import timedelta

import pytest

from sweeps import untouched
from testbed.aging import NO_HISTORY, NO_LIMIT, sweep
from testbed.delta import DeltaLog, add, remove
from testbed.lakes import MONTH, LocalLake
from testbed.samples import copy_delta, samples

KEEP_LOG = {"delta.enableExpiredLogCleanup": "false"}
SNAPSHOTS, ORPHANS = {"snapshots": {"older_than": "7d"}}, {"orphans": {"older_than": "3d"}}


@contextmanager
def deleting(lake, *uris):
    """Exactly these files go, and none comes."""
    before = lake.files()
    assert set(uris) <= before
    yield
    assert lake.files() == before - set(uris)


@pytest.fixture
def vacuum(lakesweep):
    """Vacuums a table, on disk in the shortest steps, and checks that these files go and no others."""

    def run(table, *gone, sections=SNAPSHOTS | ORPHANS):
        table.lake.policy(table.scope | sections)
        steps = ("--step-ms", 0) if isinstance(table.lake, LocalLake) else ()
        with deleting(table.lake, *gone):
            report = sweep(lakesweep, *steps, status="ok" if gone else "unchanged")
        assert report["deleted_files"] == len(gone)

    return run


def stray(table, key="stray.parquet", age=MONTH):
    return table.lake.put(f"{table.location}/{key}", age=age)


@pytest.mark.parametrize("source", samples("delta"))
def test_a_table_of_another_engine_loses_its_orphans_and_a_second_run_finds_nothing(disk, lakesweep, source):
    location = copy_delta(source, disk)
    orphans = {disk.put(f"{location}/{key}") for key in ("a.parquet", "p=1/b.parquet", "_change_data/c.parquet")}
    before = disk.files()
    disk.policy({"paths": [location], **NO_HISTORY}, limits=NO_LIMIT)
    planned = sweep(lakesweep, plan=True)

    report = sweep(lakesweep)

    assert disk.files() <= before - orphans
    assert report["deleted_files"] == planned["deleted_files"] == len(before - disk.files())
    assert not [uri for uri in disk.files() if "/_change_data/" in uri]
    sweep(lakesweep, status="unchanged")


def test_a_live_file_stays_however_the_log_spells_its_path(lake, vacuum):
    table = DeltaLog(lake)
    folders = ["t=00%3A00%3A00/", "p=a b/", "p=a+b/", "p=%25/", "absolute/", "raw=é/", "encoded=é/"]
    files = [table.file(id, folder=folder) for id, folder in enumerate(folders)]
    files[2]["path"] = "p=a+b/part-2.parquet"
    files[4]["path"] = table.uri(files[4])
    files[5]["path"] = "raw=é/part-5.parquet"
    table.commit(*map(add, files))

    vacuum(table, stray(table), stray(table, "t=00:00:00/other.parquet"))


@pytest.mark.parametrize("sections", [SNAPSHOTS, SNAPSHOTS | ORPHANS], ids=["by_log", "by_listing"])
def test_a_removed_file_goes_under_its_exact_key(lake, vacuum, sections):
    table = DeltaLog(lake, partition="_group")
    old = [table.file(id, folder=f"_group={name}/", value="x") for id, name in enumerate(["a b", "a~b", "a%3Ab", "é"])]
    table.commit(*map(add, old))
    repartitioned = table.metadata | {"partitionColumns": ["day"]}
    live = table.file(9) | {"partitionValues": {"day": None}}
    table.commit({"metaData": repartitioned}, *map(remove, old), add(live))

    vacuum(table, *map(table.uri, old), sections=sections)


def test_an_orphan_in_a_partition_that_starts_with_an_underscore_is_not_hidden(disk, vacuum):
    table = DeltaLog(disk, partition="_group")
    table.commit(add(table.file(1, folder="_group=a/", value="a")))
    for key in ("_checkpoints/offsets/1", "_other=a/file", ".hidden", "metadata/v1.metadata.json", "metadata/m.avro"):
        stray(table, key)

    vacuum(table, stray(table, "_group=a/stray.parquet"))


def test_the_time_of_removal_counts_and_not_the_age_of_the_file(lake, vacuum):
    table = DeltaLog(lake)
    long_gone, compacted, undated = table.append(1, 2, 3)
    table.commit(remove(long_gone), age=8)
    before = table.commit(add(table.file(4)), age=8)
    table.commit(remove(compacted), remove(undated, deletionTimestamp=None), age=0)

    vacuum(table, table.uri(long_gone))

    assert table.ids(before) == [2, 3, 4]


def test_a_file_that_is_not_yet_committed_stays(lake, vacuum):
    table = DeltaLog(lake)
    pending = table.file(1, age=2)
    vacuum(table, stray(table))
    table.commit(add(pending), age=0)
    assert table.ids() == [1]


def test_a_file_goes_after_a_checkpoint_has_dropped_its_tombstone(lake, vacuum):
    table = DeltaLog(lake, properties=KEEP_LOG)
    old, live = table.append(1, 2)
    table.commit(remove(old))
    table.commit()
    table.checkpoint(add(live))

    vacuum(table, table.uri(old), sections=SNAPSHOTS)


def test_a_window_longer_than_the_tombstones_of_a_checkpoint_is_honoured(lake, vacuum):
    table = DeltaLog(lake)
    old, live = table.append(1, 2)
    table.commit(remove(old), age=20)
    table.commit(age=1)
    table.checkpoint(add(live), age=1)

    vacuum(table, stray(table), sections=ORPHANS | {"snapshots": {"older_than": "25d"}})

    assert table.ids(2) == [1, 2]


def test_a_file_that_was_restored_before_a_checkpoint_stays(lake, vacuum):
    table = DeltaLog(lake, properties=KEEP_LOG)
    restored, gone = table.append(1, 2)
    table.commit(remove(restored), remove(gone))
    table.commit(add(restored))
    table.checkpoint(add(restored), remove(gone, deletionTimestamp=1))

    vacuum(table, table.uri(gone), sections=SNAPSHOTS)

    assert table.ids() == [1]


@pytest.mark.parametrize("checkpointed", [False, True])
def test_a_file_just_removed_keeps_its_vector_and_outlives_its_older_tombstones(lake, vacuum, checkpointed):
    table = DeltaLog(lake, features=["deletionVectors"], properties=KEEP_LOG)
    (file,) = table.append(1)
    (first, first_file), (second, _) = table.vector(), table.vector("ab")
    once, twice = file | {"deletionVector": first}, file | {"deletionVector": second}
    table.commit(remove(file), add(once))
    table.commit(remove(once), add(twice))
    last = table.commit(remove(twice), age=1)
    if checkpointed:
        table.checkpoint(remove(file, deletionTimestamp=1), table.actions(last)[1], age=1)

    vacuum(table, first_file)


def test_a_file_of_vectors_stays_while_any_of_them_is_live(disk, vacuum):
    table = DeltaLog(disk, features=["deletionVectors"])
    shared, _ = table.vector()
    gone, live = (table.file(id) | {"deletionVector": shared | {"offset": id}} for id in (1, 2))
    table.commit(add(gone), add(live))
    table.commit(remove(gone))

    vacuum(table, table.uri(gone))


def test_change_files_live_as_long_as_their_version_whatever_the_orphan_age(lake, vacuum):
    table = DeltaLog(lake, features=["changeDataFeed"], properties=KEEP_LOG)
    expired, needed = (table.file(id, folder="_change_data/") for id in (1, 2))
    table.commit({"cdc": expired})
    table.commit({"cdc": needed}, age=5)
    table.commit(age=4)
    table.checkpoint(age=4)

    vacuum(table, table.uri(expired))


def test_the_owners_longer_window_and_keep_last_both_hold(disk, vacuum):
    table = DeltaLog(disk, properties={"delta.deletedFileRetentionDuration": "interval 3 weeks"})
    files = table.append(1, 2, 3)
    for file, age in zip(files, (40, 30, 20), strict=True):
        table.commit(remove(file), age=age)

    vacuum(table, table.uri(files[0]), sections={"snapshots": {"older_than": "7d", "keep_last": 3}})
    assert table.ids(4) == [2, 3]
    vacuum(table, table.uri(files[1]), sections=SNAPSHOTS)
    vacuum(table, table.uri(files[2]), sections={"snapshots": {"older_than": "7d", "override_table": True}})


def test_a_clone_never_deletes_the_files_of_its_source(lake, vacuum):
    source, clone = DeltaLog(lake, "t2"), DeltaLog(lake)
    (file,) = source.append(1)
    borrowed = file | {"path": source.uri(file)}
    clone.commit(add(borrowed))
    clone.commit(remove(borrowed))

    vacuum(clone, stray(clone))


def test_files_that_another_vacuum_has_deleted_are_not_counted_as_ours(lake, vacuum):
    table = DeltaLog(lake)
    vacuumed, left, _ = table.append(1, 2, 3)
    table.commit(remove(vacuumed), remove(left))
    lake.delete(table.uri(vacuumed))

    vacuum(table, table.uri(left), sections=SNAPSHOTS)


def test_the_features_of_current_databricks_tables_need_no_commit(disk, vacuum):
    features = ["inCommitTimestamp", "vacuumProtocolCheck", "rowTracking", "clustering", "typeWidening", "appendOnly"]
    table = DeltaLog(disk, features=features, properties={"delta.appendOnly": "true"})
    table.append(1)
    vacuum(table, stray(table))


@pytest.mark.parametrize("plan", [False, True])
@pytest.mark.parametrize("feature", ["timeTravelForward", "catalogManaged"])
def test_a_feature_that_we_may_not_touch_is_refused_by_name(disk, lakesweep, feature, plan):
    table = DeltaLog(disk, features=[feature])
    table.checkpoint(*map(add, table.append(1, 2)))
    stray(table)
    disk.policy(table.scope | SNAPSHOTS | ORPHANS)
    with untouched(disk):
        assert feature in sweep(lakesweep, status="refused", plan=plan)["reason"]


def test_a_table_that_holds_another_is_refused(lake, lakesweep):
    table = DeltaLog(lake)
    table.append(1)
    DeltaLog(lake, "t/nested").append(2)
    lake.policy(table.scope | SNAPSHOTS | ORPHANS)
    with untouched(lake):
        assert "nested/_delta_log" in sweep(lakesweep, status="refused")["reason"]


def lose_a_commit(table, files):
    table.lake.delete(table.log_file(2))


def cut_a_commit_short(table, files):
    table.lake.put(table.log_file(2), table.lake.get(table.log_file(2))[:-20])


def lose_a_live_file(table, files):
    table.lake.delete(table.uri(files[0]))


def lose_a_sidecar(table, files):
    table.lake.delete(table.checkpoint(*map(add, files), sidecar="files.parquet")[0])


def lose_a_row_of_the_checkpoint(table, files):
    (uri,) = table.checkpoint(*map(add, files[1:]))
    short = table.lake.get(uri)
    table.checkpoint(*map(add, files))
    table.lake.put(uri, short, MONTH)


@pytest.mark.parametrize(
    "damage", [lose_a_commit, cut_a_commit_short, lose_a_live_file, lose_a_sidecar, lose_a_row_of_the_checkpoint]
)
def test_a_damaged_table_loses_nothing_more(disk, lakesweep, damage):
    table = DeltaLog(disk)
    damage(table, table.append(1, 2, 3))
    stray(table)
    disk.policy(table.scope | ORPHANS)
    with untouched(disk):
        assert lakesweep("apply", "--yes").code == 1


def test_a_file_that_is_restored_during_the_run_stays(aws, cloud, lakesweep):
    table = DeltaLog(cloud)
    restored, gone = table.append(1, 2)
    table.commit(remove(restored), remove(gone))
    restore = aws.faults.after("s3:PutObject", lambda _: table.commit(add(restored), age=0), match="journal/intents")
    cloud.policy(table.scope | SNAPSHOTS)

    assert (sweep(lakesweep)["deleted_files"], restore.hits) == (1, 1)
    assert table.ids() == [1]


def between_steps(aws, action):
    return aws.faults.after("s3:PutObject", lambda _: action(), match="/delta.json")


@pytest.mark.parametrize("checkpointed", [False, True])
def test_a_file_that_is_restored_between_two_steps_stays(aws, cloud, lakesweep, checkpointed):
    table = DeltaLog(cloud)
    restored, gone = table.append(1, 2)
    table.commit(remove(restored), remove(gone))

    def restore():
        table.commit(add(restored), age=0)
        if checkpointed:
            table.checkpoint(add(restored), age=0)

    fault = between_steps(aws, restore)
    cloud.policy(table.scope | SNAPSHOTS)

    assert (sweep(lakesweep, "--step-ms", 0)["deleted_files"], fault.hits) == (1, 1)
    assert table.ids() == [1]


@pytest.mark.parametrize("change", ["retention", "feature", "replacement"])
def test_a_table_that_changes_its_terms_between_two_steps_loses_nothing(aws, cloud, lakesweep, change):
    table = DeltaLog(cloud)
    (old,) = table.append(1)
    table.commit(remove(old))
    longer = table.metadata | {"configuration": {"delta.deletedFileRetentionDuration": "interval 9999 days"}}
    unknown = {"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": ["timeTravelForward"]}

    def replace():
        for version in table.versions():
            cloud.delete(table.log_file(version))
        DeltaLog(cloud).append(1, 2)

    action, status, named = {
        "retention": (lambda: table.commit({"metaData": longer}, age=0), "failed", "retention changed"),
        "feature": (lambda: table.commit({"protocol": unknown}, age=0), "refused", "timeTravelForward"),
        "replacement": (replace, "failed", "was replaced"),
    }[change]
    between_steps(aws, action)
    cloud.policy(table.scope | SNAPSHOTS)

    assert named in sweep(lakesweep, "--step-ms", 0, status=status)["reason"]
    assert table.uri(old) in cloud.files()


def test_a_failed_deletion_is_made_up_for_by_the_next_run(aws, cloud, lakesweep):
    table = DeltaLog(cloud)
    (old,) = table.append(1)
    table.commit(remove(old))
    aws.s3.refuse_deletes()
    cloud.policy(table.scope | SNAPSHOTS)
    sweep(lakesweep, status="failed")
    aws.s3.allow_deletes()
    with deleting(cloud, table.uri(old)):
        sweep(lakesweep)


@pytest.mark.parametrize(
    ("parameters", "placeholder"),
    [
        ({"spark.sql.sources.provider": "DELTA"}, True),
        ({"table_type": "DELTA"}, False),
        ({"classification": "delta"}, False),
    ],
    ids=["spark", "athena", "crawler"],
)
def test_glue_leads_to_the_true_location(glue, cloud, apply, parameters, placeholder):
    table, decoy = DeltaLog(cloud, "elsewhere"), DeltaLog(cloud, "db.db/t")
    stray(decoy)
    storage = {"Location": f"{table.location}/"}
    if placeholder:
        storage = {
            "Location": f"{decoy.location}-__PLACEHOLDER__",
            "SerdeInfo": {"Parameters": {"path": table.location}},
        }
    glue.create_database(DatabaseInput={"Name": "db"})
    glue.create_table(
        DatabaseName="db", TableInput={"Name": "t", "Parameters": parameters, "StorageDescriptor": storage}
    )
    cloud.policy({"tables": ["db.*"]} | SNAPSHOTS | ORPHANS)

    with deleting(cloud, stray(table)):
        assert apply()["format"] == "delta"


def test_a_log_with_no_checkpoint_is_never_cleaned(lake, vacuum):
    table = DeltaLog(lake)
    table.append(1, 2, 3)
    vacuum(table)


def test_the_log_is_cleaned_only_behind_a_checkpoint_that_is_itself_outside_the_window(lake, vacuum):
    table = DeltaLog(lake)
    files = table.append(1, 2, 3)
    table.checkpoint(*map(add, files))
    files += table.append(4, 5) + table.append(6, 7, 8, 9, age=1)
    table.checkpoint(*map(add, files), age=1)

    vacuum(table, *map(table.log_file, (0, 1, 2)))

    assert [table.ids(version) for version in (3, 5)] == [[1, 2, 3], [1, 2, 3, 4, 5]]


def test_cleaning_takes_every_kind_of_log_file_and_spares_the_sidecars_in_use(lake, vacuum):
    table = DeltaLog(lake, features=["v2Checkpoint"])
    files = table.append(1)
    gone = table.checkpoint(*map(add, files), parts=2)
    files += table.append(2)
    gone += table.checkpoint(*map(add, files), sidecar="old.parquet")
    gone += [lake.put(table.log_file(1, ending), b"{}", MONTH) for ending in ("crc", f"{2:020}.compacted.json")]
    files += table.append(3)
    table.checkpoint(*map(add, files), sidecar="current.parquet")
    stray(table, "_delta_log/_sidecars/being-written.parquet", timedelta(hours=1))

    vacuum(table, *gone, *map(table.log_file, (0, 1, 2)))

    assert table.ids() == [1, 2, 3]


def test_a_checkpoint_that_lacks_a_part_does_not_count(lake, vacuum):
    table = DeltaLog(lake)
    lake.delete(table.checkpoint(*map(add, table.append(1, 2, 3)), parts=3)[2])
    vacuum(table, stray(table))


def test_protected_checkpoints_keep_their_log(disk, vacuum):
    protection = {"delta.requireCheckpointProtectionBeforeVersion": "5"}
    table = DeltaLog(disk, features=["checkpointProtection"], properties=protection)
    table.checkpoint(*map(add, table.append(1, 2)))
    vacuum(table, stray(table))


def test_an_unreadable_checkpoint_keeps_the_log_behind_it(disk, lakesweep):
    table = DeltaLog(disk)
    files = table.append(1, 2)
    disk.put(table.checkpoint(*map(add, files))[0], b"PAR1", 2 * MONTH)
    table.checkpoint(*map(add, files + table.append(3, age=1)), age=1)
    disk.policy(table.scope | SNAPSHOTS)
    with untouched(disk):
        assert "checkpoint" in sweep(lakesweep, status="failed")["reason"]
