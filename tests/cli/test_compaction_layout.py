"""`compact` keeps and improves a table's layout: order, codec, row groups and Bloom filters."""

import random
from itertools import pairwise

import pyarrow as pa
import pytest
from pyiceberg.table.sorting import NullOrder
from pyiceberg.transforms import BucketTransform, IdentityTransform, TruncateTransform

from testbed.aging import sweep
from testbed.erasing import erase, progress
from testbed.tables import FORMATS, Iceberg, create

WIDE = pa.schema([("id", pa.int64()), ("noise", pa.binary()), ("x", pa.int64()), ("y", pa.string())])
every_format = pytest.mark.parametrize("format", FORMATS)


def scattered(table, files=16, rows=500, width=1024):
    """`x` and `y` are random in every file, and some are null."""
    dice = random.Random(1)

    def row(id):
        x, y = dice.randrange(-500, 500), f"{dice.randrange(1000):03}"
        return id, dice.randbytes(width), x if id % 97 else None, y

    for first in range(0, files * rows, rows):
        table.append(*map(row, range(first, first + rows)))
    return table


def stored(table, column):
    """Each file's values, in its own order."""
    return [table.parquet(file).read([column])[column].to_pylist() for file in table.files()]


def assert_sorted_without_overlap(keys):
    """`keys` has a list for each file."""
    assert len(keys) > 1
    assert all(own == sorted(own) for own in keys)
    assert all(before[-1] <= after[0] for before, after in pairwise(sorted(keys)))


def compact(table, lakesweep, **keys):
    rows = table.rows()
    table.policy(compact={"target_size": "1MB", **keys})
    sweep(lakesweep)
    assert table.rows() == rows
    sweep(lakesweep, status="unchanged")


@every_format
def test_zorder_lets_a_filter_on_either_column_skip_files(disk, lakesweep, format):
    table = scattered(create(format, disk, WIDE))

    compact(table, lakesweep, zorder_by=["x", "y"])

    assert len(table.files()) > 4
    for column, probes in {"x": range(-450, 500, 100), "y": [f"{y:03}" for y in range(50, 1000, 100)]}.items():
        files = [[value for value in own if value is not None] for own in stored(table, column)]
        opened = [min(own) <= at <= max(own) for own in files for at in probes]
        assert sum(opened) < 0.7 * len(opened), column


@every_format
@pytest.mark.parametrize(
    ("key", "rank"),
    [
        ("x", lambda x: (x is not None, x or 0)),
        ("x DESC", lambda x: (x is None, -(x or 0))),
        ("x asc nulls last", lambda x: (x is None, x or 0)),
    ],
    ids=["ascending", "descending", "nulls_last"],
)
def test_sort_by_orders_a_whole_partition(disk, lakesweep, format, key, rank):
    table = scattered(create(format, disk, WIDE), files=8)
    compact(table, lakesweep, sort_by=key)
    assert_sorted_without_overlap([list(map(rank, own)) for own in stored(table, "x")])


def test_a_partition_that_is_larger_than_the_room_for_a_sort_is_still_sorted_as_one(disk, lakesweep):
    """A sort holds sixteen times the target."""
    table = scattered(Iceberg(disk, WIDE), files=10, width=8192)
    compact(table, lakesweep, sort_by="y")
    assert_sorted_without_overlap(stored(table, "y"))


def test_icebergs_sort_order_is_followed_with_its_transforms_and_recorded(disk, lakesweep):
    table = scattered(Iceberg(disk, WIDE), files=8)
    with table.table.update_sort_order() as order:
        order.asc("id", BucketTransform(3))
        order.desc("y", TruncateTransform(1))
        order.asc("x", IdentityTransform(), NullOrder.NULLS_LAST)
    bucket = BucketTransform(3).transform(table.table.schema().find_type("id"))

    compact(table, lakesweep)

    files = zip(*(stored(table, column) for column in ("id", "y", "x")), strict=True)
    rows = (zip(*columns, strict=True) for columns in files)
    assert_sorted_without_overlap([[(bucket(id), -int(y[0]), x is None, x or 0) for id, y, x in own] for own in rows])
    assert {file.sort_order_id for file in table.data_files().values()} == {table.table.sort_order().order_id}


@pytest.mark.parametrize(
    ("format", "properties", "codec"),
    [
        ("iceberg", {"write.parquet.compression-codec": "snappy"}, "SNAPPY"),
        ("iceberg", {"write.parquet.compression-codec": "gzip"}, "GZIP"),
        ("iceberg", {"write.parquet.compression-codec": "uncompressed"}, "UNCOMPRESSED"),
        ("delta", {}, "ZSTD"),
    ],
)
def test_new_files_have_the_tables_codec(disk, lakesweep, format, properties, codec):
    table = scattered(create(format, disk, WIDE, properties=properties), files=2, rows=5)
    compact(table, lakesweep)
    assert table.parquet(table.files().pop()).metadata.row_group(0).column(0).compression == codec


def test_a_higher_level_makes_smaller_files(disk, lakesweep):
    sizes, dice = [], random.Random(1)
    words = [dice.randbytes(4).hex() for _ in range(500)]
    texts = [" ".join(dice.choices(words, k=20)) for _ in range(2000)]
    for level in ("1", "19"):
        table = Iceberg(disk, name=f"level{level}")
        for first in (0, 1000):
            table.append(*((id, None, texts[id]) for id in range(first, first + 1000)))
        table.table.transaction().set_properties({"write.parquet.compression-level": level}).commit_transaction()
        compact(table, lakesweep)
        sizes += [file.file_size_in_bytes for file in table.data_files().values()]
    assert sizes[1] < 0.95 * sizes[0]


def test_row_groups_and_bloom_filters_are_as_the_table_asks(disk, lakesweep):
    table = scattered(Iceberg(disk, WIDE), files=8)
    asked = {"write.parquet.row-group-size-bytes": "1000000", "write.parquet.bloom-filter-enabled.column.y": "true"}
    table.table.transaction().set_properties(asked).commit_transaction()

    compact(table, lakesweep, target_size="8MB")

    footer = table.parquet(table.files().pop()).metadata
    groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    assert 3 <= len(groups) <= 5
    for group in groups:
        assert [group.column(index).bloom_filter_offset is not None for index in range(4)] == [False] * 3 + [True]


def chunks(table, file):
    """The stored bytes of each row group's noise."""
    body, footer = table.lake.get(file), table.parquet(file).metadata
    columns = (footer.row_group(index).column(1) for index in range(footer.num_row_groups))
    starts = (
        (chunk.dictionary_page_offset or chunk.data_page_offset, chunk.total_compressed_size) for chunk in columns
    )
    return [body[start : start + size] for start, size in starts]


def test_large_row_groups_are_merged_by_copying_their_bytes(disk, lakesweep):
    table = scattered(Iceberg(disk, WIDE), files=3, rows=700)
    table.table.transaction().set_properties({"write.parquet.row-group-size-bytes": "1000000"}).commit_transaction()
    before = [chunk for file in table.files() for chunk in chunks(table, file)]

    compact(table, lakesweep, target_size="8MB")

    (file,) = table.files()
    assert sorted(chunks(table, file)) == sorted(before)
    assert table.ids("id >= 2099") == [2099]
    assert table.data_files()[file].null_value_counts[3] == len(range(0, 2100, 97))


def test_an_erasure_encodes_only_the_row_groups_that_have_the_person(disk, lakesweep):
    table, dice = Iceberg(disk, WIDE), random.Random(1)
    rows = [{"id": id, "noise": dice.randbytes(50), "y": f"person-{id}"} for id in range(400)]
    table.write(pa.Table.from_pylist(rows, WIDE), row_group=100)
    before = chunks(table, table.files().pop())
    table.policy(snapshots={"older_than": "0s", "override_table": True}, orphans={"older_than": "0s"})

    progress(erase(lakesweep, values=("person-250",), column="y"), "complete")

    after = chunks(table, table.files().pop())
    assert [old == new for old, new in zip(before, after, strict=True)] == [True, True, False, True]
    assert table.ids() == [id for id in range(400) if id != 250]


def test_a_copied_row_group_hides_no_nan_from_a_reader_that_trusts_bounds(disk, lakesweep):
    table = Iceberg(disk, pa.schema([("id", pa.int64()), ("noise", pa.binary()), ("ratio", pa.float64())]))
    for first in (0, 700):
        ids = range(first, first + 700)
        table.append(*((id, random.Random(id).randbytes(1024), 1.5 if id > first else float("nan")) for id in ids))
    table.table.transaction().set_properties({"write.parquet.row-group-size-bytes": "1000000"}).commit_transaction()
    table.policy(compact={})

    sweep(lakesweep)

    ((file, entry),) = table.data_files().items()
    footer = table.parquet(file).metadata
    assert [footer.row_group(index).column(2).is_stats_set for index in range(footer.num_row_groups)] == [False] * 2
    assert entry.nan_value_counts[3] == 2
