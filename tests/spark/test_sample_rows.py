"""Spark reads every kind of delete file, so it is the judge of the tables that other engines wrote."""

import pytest

from testbed.lakes import LocalLake
from testbed.samples import IcebergCopy, samples

pytestmark = pytest.mark.spark

NOT_COMPACTED = ("trino_variant",)


@pytest.mark.parametrize("source", samples("iceberg"))
def test_a_table_of_another_engine_has_the_same_rows_after_expiry_and_compaction(spark, lakesweep, tmp_path, source):
    lake = LocalLake(tmp_path)
    copy = IcebergCopy(source, lake)
    lake.put(f"{copy.location}/data/stray.parquet")
    name = f"{spark.attach(lake)}.db.t"
    before = spark.rows(name)
    snapshots = {"older_than": "0s", "keep_last": 1, "override_table": True}
    rule = {"tables": ["db.t"], "snapshots": snapshots, "orphans": {"older_than": "0s"}}
    if source.name not in NOT_COMPACTED:
        rule["compact"] = {}
    lake.policy(rule, limits={"allow_short_ages": True})

    outcome = lakesweep("apply", "--yes", "--json")

    assert (outcome.code, outcome.tables["db.t"]["status"]) == (0, "ok"), outcome
    assert before
    assert repr(spark.rows(name)) == repr(before)
