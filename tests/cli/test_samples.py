"""Tables that other engines wrote, file by file. Spark compares their rows in `tests/spark`."""

import pytest

from sweeps import RULE
from testbed.avro import snapshot_files
from testbed.lakes import MONTH
from testbed.samples import IcebergCopy, samples


@pytest.mark.parametrize("source", samples("iceberg"))
def test_a_table_of_another_engine_keeps_exactly_what_its_current_snapshot_needs(lake, apply, source):
    copy = IcebergCopy(source, lake)
    lake.put(f"{copy.location}/data/stray.parquet", age=MONTH)
    before = copy.metadata
    (current,) = (entry for entry in before["snapshots"] if entry["snapshot-id"] == before["current-snapshot-id"])
    needed = snapshot_files(lake, current)
    statistics = [entry for entry in before.get("statistics", ()) if entry["snapshot-id"] == current["snapshot-id"]]
    needed.update(entry["statistics-path"] for entry in statistics)
    versions = {lake.pointer("db.t"), *(entry["metadata-file"] for entry in before["metadata-log"])}
    needed |= {*versions, f"{copy.location}/metadata/version-hint.text"} & lake.files()
    shortest = {"snapshots": {"older_than": "0s", "override_table": True}, "orphans": {"older_than": "0s"}}
    lake.policy(RULE | shortest, limits={"allow_short_ages": True})

    apply()

    after = copy.metadata
    kept, *carriers = after["snapshots"]
    assert (kept, after.get("statistics", [])) == (current, statistics)
    # Flink's last mark may have been in an earlier snapshot.
    assert all("lakesweep.marks-only" in carrier["summary"] for carrier in carriers)
    needed.update(carrier["manifest-list"] for carrier in carriers)
    ours = {lake.pointer("db.t"), *(entry["metadata-file"] for entry in after["metadata-log"][::-1][: len(carriers)])}
    assert lake.files() == needed | ours
