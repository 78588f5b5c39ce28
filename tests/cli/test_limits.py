"""Input past a stated limit is turned away, with the limit in the message, and nothing is deleted."""

import gzip
import json
import uuid
import zlib
from datetime import timedelta

import pytest

from sweeps import RULE, old_table, untouched
from testbed import tables
from testbed.aging import NO_HISTORY, day

MIB = 1 << 20


def grow(path, size):
    """Makes a file this long without using the disk."""
    with path.open("r+b") as file:
        file.truncate(size)


def zigzag(number):
    digits = [(2 * number >> shift) & 127 for shift in range(0, max((2 * number).bit_length(), 1), 7)]
    return bytes([*(digit | 128 for digit in digits[:-1]), digits[-1]])


def sized(body):
    return zigzag(len(body)) + body


def turned_away(lake, lakesweep):
    with untouched(lake):
        outcome = lakesweep("apply", "--yes", "--json")
    assert outcome.code == 1, outcome
    return outcome.json["tables"][0]["reason"]


@pytest.mark.parametrize(("size", "code"), [(MIB, 0), (MIB + 1, 2)])
def test_a_policy_may_have_one_mebibyte(disk, lakesweep, size, code):
    path = disk.policy(RULE)
    path.write_text(path.read_text().ljust(size))
    outcome = lakesweep("check")
    assert (outcome.code, "1 MiB" in outcome.stderr) == (code, bool(code))


@pytest.mark.parametrize("which", ["metadata", "manifest_list"])
def test_an_iceberg_metadata_file_over_a_gibibyte(disk, lakesweep, which):
    table = old_table(disk)
    disk.policy(RULE)
    path = disk.path(table.metadata_location if which == "metadata" else table.current_snapshot().manifest_list)
    grow(path, 1024 * MIB + 1)

    reason = turned_away(disk, lakesweep)

    assert "1 GiB" in reason and path.name in reason


def test_a_delta_commit_over_a_gibibyte(disk, lakesweep):
    table = tables.create("delta", disk)
    table.append((1, day(0)))
    table.policy(**NO_HISTORY)
    grow(disk.path(f"{table.location}/_delta_log/{1:020}.json"), 1024 * MIB + 1)
    assert "1 GiB" in turned_away(disk, lakesweep)


def test_metadata_that_unpacks_to_over_a_gibibyte(disk, lakesweep):
    table = old_table(disk)
    disk.policy(RULE)
    disk.put(table.metadata_location, gzip.compress(b" " * MIB) * 1025)
    assert "1 GiB" in turned_away(disk, lakesweep)


def test_an_avro_block_that_unpacks_to_over_512_mebibytes(disk, lakesweep):
    table = old_table(disk)
    disk.policy(RULE)
    packer, sync = zlib.compressobj(wbits=-15), bytes(16)
    block = (packer.compress(bytes(MIB)) + packer.flush(zlib.Z_FULL_FLUSH)) * 513 + packer.flush()
    header = (b"avro.schema", json.dumps("long").encode(), b"avro.codec", b"deflate")
    start = b"Obj\x01" + zigzag(2) + b"".join(map(sized, header)) + zigzag(0) + sync
    disk.put(table.current_snapshot().manifest_list, start + zigzag(1) + sized(block) + sync)

    assert "512 MiB" in turned_away(disk, lakesweep)


def test_a_values_file_over_64_mebibytes(disk, lakesweep):
    table = tables.create("iceberg", disk)
    table.append((1, day(0), "a"))
    table.policy(**NO_HISTORY)
    values = disk.folder / "values.txt"
    values.write_bytes(b"a\n" * (32 * MIB + 1))

    outcome = lakesweep("erase", "--tables", "db.t", "--column", "who", "--values", values, "--yes")

    assert (outcome.code, "64 MiB" in outcome.stderr, table.ids()) == (2, True, [1])


def aged_delta(disk):
    table = tables.Delta(disk, partition="who")
    table.append(*((id, day(0), f"person {id}") for id in range(3)))
    table.age(timedelta(days=20))
    table.policy(snapshots={}, orphans={})
    return table, f"{table.location}/_delta_log/{1:020}"


def test_a_delta_commit_that_is_cut_at_the_end_of_a_line_costs_no_file(disk, lakesweep):
    _, stem = aged_delta(disk)
    lines = sorted(disk.get(f"{stem}.json").splitlines(), key=lambda line: b"commitInfo" not in line)
    disk.put(f"{stem}.json", b"\n".join(lines[:-1]) + b"\n", timedelta(days=20))
    assert "adds 2 files, but says that it adds 3" in turned_away(disk, lakesweep)


def test_a_json_checkpoint_that_names_no_file_costs_none(disk, lakesweep):
    table, stem = aged_delta(disk)
    lines = (json.dumps({kind: table.actions(kind, 0)[0]}) for kind in ("protocol", "metaData"))
    disk.put(f"{stem}.checkpoint.{uuid.uuid4()}.json", "\n".join(lines).encode())
    assert "cut short" in turned_away(disk, lakesweep)


# In Thrift's compact protocol: a version and the head of the schema's list, and a column.
START, HUGE, COLUMN = b"\x15\x02\x19", b"\xfe\xff\xff\xff\x07", b"\x15\x04\x25\x02\x18\x01c\x00"


def group(children):
    return b"\x35\x00\x18\x01g\x15" + zigzag(children) + b"\x00"


@pytest.mark.parametrize(
    "footer",
    [
        START + b"\xfc" + HUGE + COLUMN,
        START + b"\x2c" + group(2**31 - 1) + COLUMN + b"\x00",
        START + b"\x2c" + group(1) + COLUMN + b"\x16\x02\x19\xfc" + HUGE + bytes(9),
        START + b"\xfc" + zigzag(20_000) + group(1) * 39_999 + COLUMN + b"\x00",
    ],
    ids=["columns", "children", "row_groups", "depth"],
)
def test_a_parquet_footer_that_claims_too_much_fails_its_table_and_not_the_process(disk, lakesweep, footer):
    _, stem = aged_delta(disk)
    disk.put(f"{stem}.checkpoint.parquet", b"PAR1" + footer + len(footer).to_bytes(4, "little") + b"PAR1")
    assert "its footer is damaged" in turned_away(disk, lakesweep)


def test_a_manifest_of_more_than_five_million_entries(disk, lakesweep):
    table = old_table(disk)
    path = disk.path(table.current_snapshot().manifests(table.io)[0].manifest_path)
    body = path.read_bytes()
    path.write_bytes(body + zigzag(5_000_000) + sized(b"") + body[-16:])
    disk.policy(RULE)
    assert "5 million entries" in turned_away(disk, lakesweep)


def test_a_wildcard_may_have_2048_bytes(disk, lakesweep):
    disk.policy(RULE | {"tables": ["db." + "?" * 2045]})
    assert "matches no table" in lakesweep("plan").stdout
    disk.policy(RULE | {"tables": ["db." + "?" * 2046]})
    assert "2048 bytes" in lakesweep("check").stderr


def test_a_saved_plan_over_256_mebibytes(disk, lakesweep):
    disk.policy(RULE)
    (lakesweep.folder / "plan.json").touch()
    grow(lakesweep.folder / "plan.json", 256 * MIB + 1)
    outcome = lakesweep("apply", "--yes", "--plan", "plan.json")
    assert (outcome.code, "256 MiB" in outcome.stderr) == (2, True)
