"""Hive tables and plain folders have no commit: each file is replaced, and the other rows stay as they were."""

import gzip
import json
from datetime import datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

from testbed import traces
from testbed.aging import NO_HISTORY, NO_LIMIT
from testbed.erasing import SUBJECTS, ZED, certificates, erase, progress
from testbed.hive import HiveTable
from testbed.tables import Delta

LINES = {
    "json": [b'{"who": "bob",  "n": 1.50}\n', json.dumps({"who": ZED.upper()}).encode() + b"\n", b'{"n": 2}'],
    "csv": [b'\xef\xbb\xbfnote;who\r\n"a;\r\nb";bob\r\n', f'"c\r\nd";"{ZED}"\r\n'.encode(), b"caf\xe9;cy\r\n"],
}
PACKINGS = {
    "": (bytes, bytes),
    ".gz": (gzip.compress, gzip.decompress),
    ".zst": (zstandard.compress, lambda packed: zstandard.ZstdDecompressor().decompressobj().decompress(packed)),
}
ROWS = pa.table(
    {
        "who": ["bob", ZED, None, "cy"],
        "seen": [datetime(1970, 1, 2), datetime(2024, 1, 1), None, datetime(2024, 1, 1, 1, 1, 1, 999)],
        "tags": [["a", None], ["b"], None, []],
    }
)


def parquet(rows):
    body = pa.BufferOutputStream()
    pq.write_table(rows, body, use_deprecated_int96_timestamps=True, row_group_size=3)
    return bytes(body.getvalue())


def folder(lake):
    lake.policy(
        {"paths": [f"{lake.warehouse}/raw"], "retention": {"by": "modified", "delete_after": "10y"}}, limits=NO_LIMIT
    )
    return f"{lake.warehouse}/raw"


@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize("kind", LINES)
def test_a_text_file_loses_the_persons_lines_and_no_other_byte(disk, lakesweep, kind, packing):
    (pack, unpack), (first, _, last) = PACKINGS[packing], LINES[kind]
    file = disk.put(f"{folder(disk)}/2024/rows.{kind}{packing}", pack(b"".join(LINES[kind])))
    assert progress(erase(lakesweep), "complete")["deleted_rows"] == 1
    assert unpack(disk.get(file)) == first + last


def test_a_parquet_file_keeps_its_schema_and_a_clean_one_is_not_written(lake, lakesweep):
    file = lake.put(f"{folder(lake)}/a.parquet", parquet(ROWS))
    clean = lake.put(f"{folder(lake)}/b.parquet", parquet(ROWS.take([0])), age=timedelta(days=8))
    before = pq.ParquetFile(pa.BufferReader(lake.get(file)))

    progress(erase(lakesweep), "complete")

    after = pq.ParquetFile(pa.BufferReader(lake.get(file)))
    assert (after.schema.equals(before.schema), after.read()) == (True, before.read().take([0, 2, 3]))
    assert (lake.age_of(clean).days, traces.in_files(lake, *SUBJECTS)) == (8, set())


def test_a_hive_table_loses_rows_old_versions_and_the_persons_own_partition(aws, cloud, lakesweep):
    traces.keep_versions(aws)
    by_day, by_person = HiveTable(aws, {"day": "date"}), HiveTable(aws, {"who": "string"}, "db.by_person")
    file = cloud.put(by_day.add("2024-01-01"), parquet(ROWS))
    for who in ("bob", ZED):
        cloud.put(by_person.add(who), parquet(pa.table({"n": [1, 2]})))
    cloud.policy({"tables": ["db.*"], "snapshots": {}})

    outcome = erase(lakesweep)

    assert (outcome.code, [own["erasures"][0]["deleted_rows"] for own in outcome.tables.values()]) == (0, [2, 1])
    assert pq.read_table(pa.BufferReader(cloud.get(file)))["who"].to_pylist() == ["bob", None, "cy"]
    assert (by_person.partitions(), traces.in_versions(aws, *SUBJECTS)) == ({"bob"}, set())


def test_a_file_that_is_written_to_meanwhile_keeps_the_writers_rows(aws, cloud, lakesweep):
    file = cloud.put(f"{folder(cloud)}/rows.csv", f"who\n{ZED}\n".encode())
    aws.faults.before("s3:PutObject", lambda _: cloud.put(file, f"who\n{ZED}\nflo\n".encode()), match=file)
    progress(erase(lakesweep), "failed")
    assert progress(erase(lakesweep), "complete")["deleted_rows"] == 1
    assert cloud.get(file) == b"who\nflo\n"


@pytest.mark.parametrize(
    "body", [f'who,n\n"{ZED},1\nbob,2\n', f'{{"who": "bob"}}\n{{"who": "{ZED}", {{"who": "cy"}}\n']
)
def test_a_broken_row_that_may_hold_others_too_is_left_and_withholds_the_certificate(disk, lakesweep, body):
    file = disk.put(f"{folder(disk)}/rows", body.encode())
    progress(erase(lakesweep), "found")
    assert (disk.get(file), certificates(disk)) == (body.encode(), set())


@pytest.mark.parametrize("kind", ["folder", "delta"])
@pytest.mark.parametrize("rows", [4, 2], ids=["in_another_row_group", "in_no_row"])
def test_a_categorical_columns_dictionary_keeps_nobody(disk, lakesweep, kind, rows):
    """Arrow writes all of a column's categories into each row group."""
    people = pa.table({"who": pa.array(["bob", "cy", "di", ZED]).dictionary_encode()})[:rows]
    root = folder(disk)
    body = pa.BufferOutputStream()
    pq.write_table(people, body, row_group_size=2, compression="none")
    disk.put(f"{root}/people.parquet", bytes(body.getvalue()), timedelta(days=1))
    if kind == "delta":
        table = Delta(disk, pa.schema([("who", pa.string())]), name="raw")
        file = {"path": "people.parquet", "size": len(disk.get(f"{root}/people.parquet"))}
        table.commit({"add": file | {"partitionValues": {}, "modificationTime": 0, "dataChange": True}})
        table.policy(**NO_HISTORY)

    assert progress(erase(lakesweep, values=(ZED,)), "complete")["deleted_rows"] == (rows == 4)

    (stored,) = (disk.get(uri) for uri in disk.sizes(root) if uri.endswith(".parquet") and "_delta_log" not in uri)
    file = pq.ParquetFile(pa.BufferReader(stored), read_dictionary=["who"])
    groups = [file.read_row_group(index)["who"].chunk(0) for index in range(file.num_row_groups)]
    assert {entry for group in groups for entry in group.dictionary.to_pylist()} == {*["bob", "cy", "di"][:rows]}
