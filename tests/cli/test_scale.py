"""Long histories and many files, measured in requests and memory."""

import io
import re
import zlib
from collections import Counter
from dataclasses import replace
from pathlib import Path

import fastavro
import pytest

from sweeps import ATHENA, ATHENA_RULE, RULE, assert_clean, empty_table, old_table, snapshot_ids
from testbed.athena_engine import more_runs_needed
from testbed.avro import Avro
from testbed.iceberg import batch

DEAD_FILES = 25_000
VACUUM_LIMIT = 20_000


def encoded(schema, value):
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema, value)
    return body.getvalue()


def long_history(lake, appends):
    """Appends that never merge, so that the manifest lists together grow with the square of their number."""
    table = empty_table(lake)
    table.append(batch(0))
    listing = Avro.parse(lake.get(table.current_snapshot().manifest_list))
    (listed,) = listing.records
    manifest = Avro.parse(lake.get(listed["manifest_path"]))
    (entry,) = manifest.records
    header, records = replace(listing, records=[]).encode(), b""
    with lake.editing(table) as metadata:
        (template,) = metadata["snapshots"]
        metadata["snapshots"], metadata["snapshot-log"] = [], []
        for id in range(1, appends + 1):
            entry["data_file"]["file_path"] = lake.stray(table, f"data/{id}.parquet")
            # Long names make a copy kept for each snapshot plain to see.
            path = lake.put(f"{table.location()}/metadata/{id:0>400}.avro", manifest.encode())
            records += encoded(listing.schema, listed | {"manifest_path": path})
            block = encoded("long", id) + encoded("bytes", zlib.compress(records, 1, wbits=-15)) + header[-16:]
            path = lake.put(f"{table.location()}/metadata/snap-{id}.avro", header + block)
            links = {"snapshot-id": id, "parent-snapshot-id": id - 1, "manifest-list": path}
            metadata["snapshots"].append(template | links)
        metadata["current-snapshot-id"] = metadata["refs"]["main"]["snapshot-id"] = appends
    return lake.age(table)


def peak_mebibytes(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads peak memory from /proc")
def test_a_long_history_reads_each_manifest_once_in_bounded_memory(aws, cloud, lakesweep):
    table = long_history(cloud, 1000)
    cloud.policy(RULE | {"snapshots": {"older_than": "5d", "keep_last": 500}})
    start, end = aws.faults.block("s3:GetObject", match=".metadata.json"), aws.faults.block("s3:DeleteObjects")

    process = lakesweep.spawn("apply", "--yes")
    start.wait()
    idle = peak_mebibytes(process)
    start.release()
    end.wait()
    growth = peak_mebibytes(process) - idle
    end.release()

    assert process.wait() == 0
    reads = Counter(request.key for request in aws.requests("s3:GetObject", ".avro"))
    assert (len(reads), set(reads.values())) == (2000, {1})
    # The lists hold 200 MiB of names between them.
    assert growth < 100
    assert len(snapshot_ids(table)) == 500
    assert len(cloud.sizes(f"{table.location()}/data")) == 1000


def test_any_number_of_dead_files_go_in_one_run_a_thousand_a_request(aws, cloud, apply):
    table = old_table(cloud)
    (expiring,) = table.snapshots()[0].manifests(table.io)
    manifest = Avro.parse(cloud.get(expiring.manifest_path))
    (entry,) = manifest.records
    for number in range(DEAD_FILES - 1):
        file = entry["data_file"] | {"file_path": cloud.stray(table, f"data/{number}.parquet")}
        manifest.records.append(entry | {"data_file": file})
    cloud.put(expiring.manifest_path, manifest.encode())
    cloud.policy(RULE)
    # That part of the journal is written while the sweep goes on.
    denial = aws.faults.deny("s3:PutObject", match="/files-0.json")
    assert "files-0.json" in apply(status="failed")["reason"]
    denial.times = denial.hits
    assert (aws.requests("s3:Delete*"), aws.requests("glue:UpdateTable")) == ([], [])

    report = apply()

    assert report["deleted"]["expired_data"]["files"] == DEAD_FILES
    batches = sorted(len(request.keys) for request in aws.requests("s3:Delete*"))
    assert batches[1:] == [1000] * 25
    assert sum(batches) == len(cloud.journal()) == report["deleted_files"]
    assert_clean(cloud, table)


@pytest.fixture
def overfull(aws, cloud):
    """A table with more dead files than one VACUUM removes. The first removes its share of them."""
    table = old_table(cloud, rewrites=0)
    share = [cloud.stray(table, f"data/{number}.parquet") for number in range(DEAD_FILES)][:VACUUM_LIMIT]

    def first_round(query):
        while query.statement.verb == "VACUUM" and share:
            cloud.delete(share.pop())

    aws.athena.on_run = first_round
    cloud.policy(ATHENA_RULE, athena=ATHENA)
    return table


def test_athena_goes_on_past_its_limit_of_files(aws, cloud, apply, overfull):
    aws.athena.fail_vacuum("db.t", more_runs_needed())

    assert apply()["deleted_files"] == DEAD_FILES
    assert_clean(cloud, overfull, [0, 1])


def test_a_vacuum_that_stops_short_in_silence_is_reported_with_the_remainder(aws, apply, overfull):
    aws.athena.deletes_nothing = True

    report = apply(status="failed")

    assert report["deleted_files"] == VACUUM_LIMIT
    assert "5,000 files" in report["reason"]
