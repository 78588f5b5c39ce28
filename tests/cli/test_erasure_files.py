"""Which files an erasure joins, and that it finds people in columns of repeating text, whose rows it may not read."""

import pyarrow as pa
import pytest

from testbed import traces
from testbed.aging import NO_HISTORY, day
from testbed.erasing import ZED, certificates, erase, progress
from testbed.tables import FORMATS, Delta, Iceberg, create

every_format = pytest.mark.parametrize("format", FORMATS)
NOTES = pa.schema([("id", pa.int64()), ("who", pa.string()), ("note", pa.string())])


def scattered(table, **sections):
    """Three files of each of two days, all with the subject. Answers with the ids to stay."""
    for id in range(6):
        table.append((id, day(id % 2), f"user {id}"), (100 + id, day(id % 2), ZED))
    table.policy(**NO_HISTORY, **sections)
    return list(range(6))


@every_format
def test_small_files_that_lose_rows_become_one_for_each_partition(disk, lakesweep, format):
    table = create(format, disk, partition="day")
    staying = scattered(table)
    (clean,) = table.append((6, day(0), "bob"))

    assert progress(erase(lakesweep, values=(ZED,)), "complete")["deleted_rows"] == 6

    assert sorted(table.stored_ids([file]) for file in table.files() - {clean}) == [[0, 2, 4], [1, 3, 5]]
    assert (table.ids(f"day = '{day(1)}'"), table.ids(), clean in table.files()) == ([1, 3, 5], [*staying, 6], True)
    assert traces.in_files(disk, ZED) == set()


@pytest.mark.parametrize(
    "sections",
    [{"retention": {"column": "day", "delete_after": "3000d"}}, {"compact": {"sort_by": ["id"], "min_files": 100}}],
    ids=["retention", "order"],
)
def test_files_stay_apart_where_their_age_or_order_matters(disk, lakesweep, sections):
    table = Delta(disk)
    staying = scattered(table, **sections)

    progress(erase(lakesweep, values=(ZED,)), "complete")

    assert (table.ids(), len(table.files())) == (staying, 6)


def test_files_of_a_table_with_its_own_order_stay_apart(disk, lakesweep):
    table = Iceberg(disk)
    staying = scattered(table)
    with disk.editing(table.table) as metadata:
        by_id = {"source-id": 1, "transform": "identity", "direction": "asc", "null-order": "nulls-first"}
        metadata |= {"sort-orders": [*metadata["sort-orders"], {"order-id": 1, "fields": [by_id]}]}
        metadata["default-sort-order-id"] = 1

    progress(erase(lakesweep, values=(ZED,)), "complete")

    assert (table.ids(), len(table.files())) == (staying, 6)


def repeating(disk, column, last, distinct=0):
    """Three row groups of a few texts. The last has `distinct` more, and then `last` in its final row."""
    rows = [{"id": id, "who": f"user{id % 7}@example.com", "note": f"note {id % 5}"} for id in range(3 * 4000)]
    for row in rows[-1 - distinct :]:
        row[column] = f"{row['id']:x}"
    rows[-1][column] = last
    table = Delta(disk, NOTES, properties={})
    table.add(
        pa.Table.from_pylist(rows, NOTES), row_group_size=4000, dictionary_pagesize_limit=500, write_batch_size=50
    )
    table.policy(**NO_HISTORY)
    return table


@pytest.mark.parametrize("distinct", [0, 300], ids=["in_the_dictionary", "past_a_full_dictionary"])
def test_one_row_of_a_subject_among_repeating_keys_is_erased(disk, lakesweep, distinct):
    table = repeating(disk, "who", ZED.upper(), distinct)

    assert progress(erase(lakesweep, values=(ZED,)), "complete")["deleted_rows"] == 1

    assert (table.ids(), traces.in_files(disk, ZED.upper())) == (list(range(3 * 4000 - 1)), set())


@pytest.mark.parametrize("distinct", [0, 300], ids=["in_the_dictionary", "past_a_full_dictionary"])
def test_one_mention_among_repeating_notes_withholds_the_certificate(disk, lakesweep, distinct):
    repeating(disk, "note", f"ask {ZED} first", distinct)

    assert progress(erase(lakesweep, values=(ZED,)), "blocked")["traces"] == 1

    assert certificates(disk) == set()


KEY_STYLES = {
    "dictionary": {},
    "plain": {"use_dictionary": False, "data_page_size": 2000},
    "full_dictionary": {"dictionary_pagesize_limit": 3000, "write_batch_size": 50},
    "version_2": {"data_page_version": "2.0", "compression": "snappy"},
    "gzip": {"compression": "gzip"},
}


def with_short_keys(disk, style, keys):
    """Four row groups, in which the rows of these ids have these `keys`. Every ninth of the others has none."""
    who = [keys.get(id, f"user-{id % 700}" if id % 9 else None) for id in range(4000)]
    table = Delta(disk, NOTES, properties={})
    rows = pa.table({"id": range(4000), "who": who, "note": ["seen"] * 4000}, NOTES)
    table.add(rows, row_group_size=1000, **KEY_STYLES[style])
    table.policy(**NO_HISTORY)
    return table


@pytest.mark.parametrize("style", KEY_STYLES)
def test_every_row_of_a_short_key_is_found_however_its_pages_are_written(disk, lakesweep, style):
    keys = dict.fromkeys([1000, 1001, 1999, 3999], "gone-one") | {3500: "gone-two"}
    table = with_short_keys(disk, style, keys)

    assert progress(erase(lakesweep, values=("gone-one", "gone-two")), "complete")["deleted_rows"] == 5

    assert table.ids() == [id for id in range(4000) if id not in keys]
    assert traces.in_files(disk, "gone-one") | traces.in_files(disk, "gone-two") == set()


@pytest.mark.parametrize("style", KEY_STYLES)
def test_a_near_match_of_a_short_key_is_not_passed_over(disk, lakesweep, style):
    table = with_short_keys(disk, style, {2999: "Gone-One"})

    progress(erase(lakesweep, values=("gone-one",)), "blocked")

    assert (len(table.ids()), certificates(disk)) == (4000, set())
