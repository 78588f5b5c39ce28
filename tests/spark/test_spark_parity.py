"""Spark's own maintenance is the reference: on the same table, we keep what it keeps, and what our window adds."""

from datetime import UTC, datetime, timedelta

import pytest

from testbed.lakes import GlueLake, LocalLake, plain

pytestmark = pytest.mark.spark

MERGE_ON_READ = ", ".join(f"'write.{verb}.mode'='merge-on-read'" for verb in ("delete", "update", "merge"))


class Writer:
    """Writes the history of `db.t` with Spark."""

    def __init__(self, spark, lake):
        self.spark, self.lake, self.catalog = spark, lake, spark.attach(lake)
        self.name = f"{self.catalog}.db.t"
        spark.sql(f"CREATE NAMESPACE {self.catalog}.db")

    @property
    def table(self):
        return self.lake.catalog.load_table("db.t")

    def run(self, *statements):
        for statement in statements:
            self.spark.sql(statement.format(t=self.name, system=f"{self.catalog}.system"))

    def create(self, version, properties="'comment'='none'"):
        self.run(
            "CREATE TABLE {t} (id INT, part STRING) USING iceberg PARTITIONED BY (part) "
            f"TBLPROPERTIES ('format-version'='{version}', {properties})"
        )

    def write(self, *ids, verb="INTO", branch=None):
        values = ", ".join(f"({id}, 'a b')" for id in ids)
        target = f"{self.name}.branch_{branch}" if branch else self.name
        self.run(f"INSERT {verb} {target} SELECT /*+ COALESCE(1) */ * FROM VALUES {values}")

    def replace(self, *ids, branch=None):
        self.write(*ids, verb="OVERWRITE", branch=branch)

    def head(self):
        return self.table.current_snapshot().snapshot_id

    def stage(self, id):
        self.spark.session.conf.set("spark.wap.id", f"audit-{id}")
        try:
            self.write(id)
        finally:
            self.spark.session.conf.unset("spark.wap.id")

    def wait(self, days):
        self.lake.age(self.table, timedelta(days=days))


def tags_and_branches(writer):
    writer.create(2)
    writer.write(1)
    writer.run("ALTER TABLE {t} CREATE TAG forever")
    writer.replace(2)
    writer.run("ALTER TABLE {t} CREATE TAG brief RETAIN 7 DAYS", "ALTER TABLE {t} CREATE BRANCH stale RETAIN 7 DAYS")
    writer.write(3, branch="stale")
    writer.replace(4)
    writer.run(
        "ALTER TABLE {t} CREATE BRANCH by_count WITH SNAPSHOT RETENTION 3 SNAPSHOTS",
        "ALTER TABLE {t} CREATE BRANCH by_age WITH SNAPSHOT RETENTION 1 SNAPSHOTS 15 DAYS",
    )
    for id in (5, 6, 7, 8):
        writer.replace(id, branch="by_count")
    writer.replace(9, branch="by_age")
    # It was current when the branch's 15 days began, so we keep it. The tag makes Spark do the same.
    writer.run(f"ALTER TABLE {{t}} CREATE TAG edge AS OF VERSION {writer.table.snapshot_by_name('by_age').snapshot_id}")
    writer.wait(20)
    for id in (10, 11, 12):
        writer.replace(id, branch="by_age")
    for id in (13, 14, 15):
        writer.replace(id)
    writer.wait(10)


def rollback_and_staging(writer):
    writer.create(2, "'write.wap.enabled'='true'")
    writer.write(1)
    writer.replace(2)
    good = writer.head()
    writer.replace(3)
    writer.run(f"CALL {{system}}.rollback_to_snapshot('db.t', {good})")
    writer.stage(4)
    writer.stage(5)
    writer.run("CALL {system}.publish_changes('db.t', 'audit-4')")
    writer.write(6)
    good = writer.head()
    writer.wait(30)
    writer.replace(7)
    writer.run(f"CALL {{system}}.rollback_to_snapshot('db.t', {good})")
    writer.stage(8)


def version_one(writer):
    writer.create(1, "'write.metadata.previous-versions-max'='2', 'write.metadata.compression-codec'='gzip'")
    writer.write(1)
    writer.write(2)
    writer.run("DELETE FROM {t} WHERE id = 1", "CALL {system}.rewrite_manifests('db.t')")
    writer.replace(3)
    writer.write(4)
    writer.wait(30)


def row_deletes(writer, version):
    writer.create(version, MERGE_ON_READ)
    writer.write(1, 2, 3)
    writer.write(4, 5, 6)
    writer.run("DELETE FROM {t} WHERE id IN (1, 4)")
    writer.run("CALL {system}.rewrite_data_files('db.t', options => map('rewrite-all', 'true'))")
    writer.write(7, 8, 9)
    # In version 3 one Puffin file now holds two vectors, of which the next statement replaces one.
    writer.run("DELETE FROM {t} WHERE id IN (2, 7)", "DELETE FROM {t} WHERE id = 8")
    writer.write(10)
    writer.wait(30)


def position_deletes(writer):
    row_deletes(writer, 2)


def deletion_vectors(writer):
    row_deletes(writer, 3)


def statistics(writer):
    writer.create(2, "'write.avro.compression-codec'='snappy', 'write.manifest.compression-codec'='snappy'")
    for id in (1, 2, 3):
        writer.replace(id)
        writer.run("CALL {system}.compute_table_stats('db.t')", "CALL {system}.compute_partition_stats('db.t')")
    writer.wait(30)


def days_ago(days):
    return f"TIMESTAMP '{datetime.now(UTC) - timedelta(days=days):%Y-%m-%d %H:%M:%S}'"


def remains(writer):
    """What a clean-up has left. Each engine names its own commit, and only Hadoop writes a checksum for it."""
    table = writer.table
    metadata, own = writer.lake.metadata(table), plain(table.metadata_location).rpartition("/")[2]
    lists = ("snapshots", "snapshot-log", "statistics", "partition-statistics")
    return {
        **{key: sorted(entry["snapshot-id"] for entry in metadata.get(key, ())) for key in lists},
        "refs": metadata["refs"],
        "metadata-log": metadata["metadata-log"],
        "files": sorted(uri for uri in writer.lake.files(table) if own not in uri),
    }


def rewind(writer, files, pointer):
    """Puts the table back as it was, so that both engines clean the very same files."""
    lake = writer.lake
    for uri in lake.files():
        lake.delete(uri)
    # In reverse, since writing a file removes its checksum.
    for uri, (body, age) in sorted(files.items(), reverse=True):
        lake.put(uri, body, age)
    lake.catalog.drop_table("db.t")
    lake.register("db.t", pointer)


@pytest.mark.parametrize(
    ("history", "store"),
    [
        (tags_and_branches, "local"),
        (rollback_and_staging, "local"),
        (version_one, "local"),
        (position_deletes, "local"),
        (statistics, "local"),
        (deletion_vectors, "glue"),
    ],
)
def test_we_keep_what_spark_keeps_and_spark_goes_on_using_the_table(spark, aws, lakesweep, tmp_path, history, store):
    lake = LocalLake(tmp_path) if store == "local" else GlueLake(aws, tmp_path)
    writer = Writer(spark, lake)
    history(writer)
    table = writer.table
    for key in ("data/old.parquet", "data/part=gone/old.parquet", "metadata/old.avro", "_hidden/old", "data/.old"):
        lake.stray(table, key)
    lake.stray(table, "data/young.parquet", timedelta(days=1))
    files = {uri: (lake.get(uri), lake.age_of(uri)) for uri in lake.files()}
    rows, snapshots = spark.rows(writer.name), len(table.snapshots())

    writer.run(
        f"CALL {{system}}.expire_snapshots(table => 'db.t', older_than => {days_ago(5)}, retain_last => 2)",
        f"CALL {{system}}.remove_orphan_files(table => 'db.t', older_than => {days_ago(3)}, "
        f"prefix_listing => {store == 'glue'})",
    )
    expected = remains(writer)
    assert len(expected["snapshots"]) < snapshots
    rewind(writer, files, table.metadata_location)

    lake.policy(
        {"tables": ["db.t"], "snapshots": {"older_than": "5d", "keep_last": 2}, "orphans": {"older_than": "3d"}}
    )
    outcome = lakesweep("apply", "--yes", "--json")

    assert outcome.code == 0, outcome
    assert remains(writer) == expected
    assert outcome.tables["db.t"]["deleted_files"] == len(set(files) - lake.files())
    assert spark.rows(writer.name) == rows
    for snapshot in expected["snapshots"]:
        assert spark.rows(f"{writer.name} VERSION AS OF {snapshot}")
    writer.write(100)
    writer.run(f"DELETE FROM {{t}} WHERE id = {rows[0]['id']}")
    assert {row["id"] for row in spark.rows(writer.name)} == {100, *(row["id"] for row in rows[1:])}
