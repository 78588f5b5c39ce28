"""The audit of tables that other engines wrote, held against what a run then deletes."""

import pytest

from test_audit import run
from testbed.aging import NO_HISTORY, NO_LIMIT
from testbed.avro import Avro
from testbed.samples import IcebergCopy, copy_delta, samples


def live_bytes(lake, lakesweep, scope):
    """What the audit calls live. A run that keeps no history must leave that, and nothing else."""

    def held():
        (table,) = lakesweep("audit", "--json").json["tables"]
        assert table["status"] != "unaudited", table["reason"]
        return {holding["pin"]: holding["bytes"] for holding in table["holdings"]}

    lake.policy(scope | NO_HISTORY, limits=NO_LIMIT)
    before = held()
    run(lakesweep)

    assert held() == {"live": before["live"]}
    return before["live"]


@pytest.mark.parametrize("source", samples("iceberg"))
def test_an_iceberg_table_is_left_with_what_the_audit_called_live(disk, lakesweep, source):
    copy = IcebergCopy(source, disk)

    live = live_bytes(disk, lakesweep, {"tables": ["db.t"]})

    (snapshot,) = (each for each in copy.metadata["snapshots"] if "lakesweep.marks-only" not in each.get("summary", ()))
    manifests = Avro.parse(disk.get(snapshot["manifest-list"])).records
    entries = (entry for each in manifests for entry in Avro.parse(disk.get(each["manifest_path"])).records)
    files = (entry["data_file"] for entry in entries if entry["status"] != 2)
    assert live == sum(len(disk.get(file["file_path"])) for file in files if not file.get("content"))


@pytest.mark.parametrize("source", samples("delta"))
def test_a_delta_table_is_left_with_what_the_audit_called_live(disk, lakesweep, source):
    location = copy_delta(source, disk)

    live = live_bytes(disk, lakesweep, {"paths": [location]})

    stored = disk.sizes(location).items()
    assert live == sum(size for uri, size in stored if uri.endswith(".parquet") and "_delta_log" not in uri)
