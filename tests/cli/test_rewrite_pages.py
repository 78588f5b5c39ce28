"""A rewrite takes small row groups page by page, and keeps the compressed bytes of values that never repeat."""

import json
import random

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from testbed import traces
from testbed.aging import NO_HISTORY, sweep
from testbed.erasing import erase, progress
from testbed.repetition import FILTERS, SCHEMA, rows
from testbed.tables import Delta, Iceberg

COUNT = 11_000


def end_of_first_page(table, file, column):
    """Bytes from the end of the column's dictionary, or from the middle of a column that has none."""
    footer = table.parquet(file).metadata
    chunk = footer.row_group(0).column(footer.schema.names.index(column))
    end = chunk.data_page_offset + (0 if chunk.has_dictionary_page else chunk.total_compressed_size // 2)
    return table.lake.get(file)[end - 200 : end]


def assert_true_statistics(file):
    for index in range(file.num_row_groups):
        group, values = file.metadata.row_group(index), file.read_row_group(index)
        for position, name in enumerate(SCHEMA.names[:8]):
            said, column = group.column(position).statistics, values[name]
            assert said.null_count == column.null_count, name
            if name == "rare":
                assert said.min <= pc.min(column).as_py() <= pc.max(column).as_py() <= said.max
            elif column.null_count < len(column):
                assert (said.min, said.max) == (pc.min(column).as_py(), pc.max(column).as_py()), name


def any_style(dice):
    return {
        "compression": dice.choice(["zstd", "zstd", "zstd", "snappy", "gzip"]),
        "use_dictionary": dice.random() < 0.7,
        "data_page_version": dice.choice(["1.0", "2.0"]),
        "dictionary_pagesize_limit": dice.choice([50_000, 1 << 20]),
        "data_page_size": dice.choice([2000, 1 << 20]),
        "row_group_size": dice.choice([6000, 1 << 20]),
    }


@pytest.mark.parametrize("seed", range(6))
def test_files_in_any_style_give_the_same_rows_and_true_statistics(disk, lakesweep, seed):
    table, dice, written = Delta(disk, SCHEMA, properties={}), random.Random(seed), []
    for count in dice.sample([3, 700, COUNT, COUNT, 2 * COUNT], 4):
        written.append(rows(sum(map(len, written)), count))
        table.add(written[-1], **any_style(dice))
    before = [table.ids(where) for where in FILTERS[:4]]
    table.policy(compact={})

    sweep(lakesweep)

    (file,) = map(table.parquet, table.files())
    assert file.read().cast(SCHEMA).equals(pa.concat_tables(written))
    assert [table.ids(where) for where in FILTERS[:4]] == before
    assert_true_statistics(file)
    stats, ratios = json.loads(table.adds().popitem()[1]["stats"]), pa.concat_tables(written)["ratio"]
    assert (stats["nullCount"]["ratio"], stats["maxValues"]["ratio"]) == (ratios.null_count, pc.max(ratios).as_py())


@pytest.mark.parametrize("seed", range(6))
def test_rows_that_go_from_files_in_any_style_leave_the_others_and_no_trace(disk, lakesweep, seed):
    table, dice, data = Delta(disk, SCHEMA, properties={}), random.Random(seed), rows(0, 3 * COUNT)
    table.add(data, **any_style(dice))
    first = dice.randrange(2 * COUNT)
    ids = {0, len(data) - 1, *dice.sample(range(len(data)), 5), *range(first, first + dice.choice([1, 9000]))}
    going = data.take(sorted(ids))
    table.policy(**NO_HISTORY)

    progress(erase(lakesweep, values=going["token"].to_pylist(), column="token"), "complete")

    (path,) = disk.path(table.location).glob("*.parquet")
    file = pq.ParquetFile(path)
    staying = data.filter(~pc.field("id").isin(list(ids)))
    assert file.read().cast(SCHEMA).equals(staying)
    assert_true_statistics(file)
    (stats,) = pa.table(DeltaTable(path.parent).get_add_actions(flatten=True)).to_pylist()
    ratios = staying["ratio"]
    assert (stats["null_count.ratio"], stats["max.ratio"]) == (ratios.null_count, pc.max(ratios).as_py())
    assert not traces.holds(path.read_bytes(), going["token"][-1].as_py())


@pytest.mark.parametrize("seed", range(6))
def test_files_in_any_style_that_an_erasure_joins_keep_their_rows_and_true_statistics(disk, lakesweep, seed):
    table, dice, data = Delta(disk, SCHEMA, properties={}), random.Random(seed), rows(0, 4 * COUNT)
    small_groups = {"row_group_size": 6000, "data_page_version": dice.choice(["1.0", "2.0"])}
    for position, style in enumerate(dice.sample([small_groups, any_style(dice)], 2)):
        table.add(data.slice(2 * COUNT * position, 2 * COUNT), **style)
    ids = [dice.randrange(2 * COUNT), dice.randrange(2 * COUNT, 4 * COUNT)]
    table.policy(**NO_HISTORY)

    erased = progress(erase(lakesweep, values=data.take(ids)["token"].to_pylist(), column="token"), "complete")

    (file,) = map(table.parquet, table.files())
    assert file.read().cast(SCHEMA).sort_by("id").equals(data.filter(~pc.field("id").isin(ids)))
    assert (erased["deleted_rows"], file.num_row_groups) == (2, 1)
    assert_true_statistics(file)
    assert [table.ids(f"id = {id}") for id in (1, 7000, 40_000)] == [[1], [7000], [40_000]]


def test_an_erasure_compresses_only_the_pages_that_lose_a_row(disk, lakesweep):
    table, data = Delta(disk, SCHEMA, properties={}), rows(0, 6 * COUNT)
    page = end_of_first_page(table, table.add(data, use_dictionary=False, data_page_size=100_000), "token")
    table.policy(**NO_HISTORY)

    progress(erase(lakesweep, values=(str(6 * COUNT - 1),), column="id"), "complete")

    (file,) = disk.path(table.location).glob("*.parquet")
    assert page in file.read_bytes()
    assert not traces.holds(file.read_bytes(), data["token"][-1].as_py())


@pytest.mark.parametrize(("use_dictionary", "version"), [(True, "1.0"), (False, "1.0"), (False, "2.0")])
def test_values_that_never_repeat_are_not_compressed_again(disk, lakesweep, use_dictionary, version):
    table, style = Delta(disk, SCHEMA, properties={}), {"use_dictionary": use_dictionary, "data_page_version": version}
    files = [table.add(rows(first, 2 * COUNT), **style) for first in (0, 2 * COUNT)]
    pages = [end_of_first_page(table, files[1], column) for column in ("id", "token", "rare")]
    table.policy(compact={})

    sweep(lakesweep)

    (file,) = table.files()
    assert [page in disk.get(file) for page in pages] == [True] * 3
    group = table.parquet(file).metadata.row_group(0)
    assert (group.num_rows, [group.column(at).has_dictionary_page for at in (1, 3)]) == (4 * COUNT, [False, True])


@pytest.mark.parametrize(("level", "is_kept"), [(3, True), (9, False)])
def test_a_table_that_asks_for_a_higher_level_has_every_page_compressed_again(disk, lakesweep, level, is_kept):
    table = Iceberg(disk, SCHEMA)
    table.write(rows(0, COUNT)), table.write(rows(COUNT, COUNT))
    page = end_of_first_page(table, min(table.files()), "token")
    table.table.transaction().set_properties({"write.parquet.compression-level": level}).commit_transaction()
    table.policy(compact={})

    sweep(lakesweep)

    assert (page in disk.get(table.files().pop())) == is_kept


@pytest.mark.parametrize("use_dictionary", [True, False])
def test_a_damaged_page_is_not_carried_into_a_larger_file(disk, lakesweep, use_dictionary):
    table = Delta(disk, SCHEMA, properties={})
    files = [table.add(rows(first, 2 * COUNT), use_dictionary=use_dictionary) for first in (0, 2 * COUNT)]
    disk.put(files[1], disk.get(files[1]).replace(end_of_first_page(table, files[1], "token"), bytes(200)))
    table.policy(compact={})

    assert files[1].rpartition("/")[2] in sweep(lakesweep, status="failed")["reason"]
    assert table.files() == set(files)


def test_an_erasure_takes_the_other_row_groups_by_their_pages_where_it_cannot_copy_them(disk, lakesweep):
    table, data = Delta(disk, SCHEMA, properties={}), rows(0, 3 * COUNT)
    table.add(data, row_group_size=COUNT, compression="snappy")
    person = data["token"][COUNT + 5].as_py()
    table.policy(**NO_HISTORY)

    progress(erase(lakesweep, values=(person,), column="token"), "complete")

    (file,) = disk.path(table.location).glob("*.parquet")
    assert pq.read_table(file).cast(SCHEMA).equals(data.filter(pc.field("token") != person))
    assert not traces.holds(file.read_bytes(), person)
