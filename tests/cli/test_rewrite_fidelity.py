"""A rewritten file says what its inputs said, and what cannot be rewritten so is refused by name."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from sweeps import untouched
from testbed.aging import day, retention, sweep
from testbed.tables import FORMATS, Delta, Iceberg, create

every_format = pytest.mark.parametrize("format", FORMATS)
EXTREMES = {
    "at": (pa.timestamp("us", "UTC"), [datetime(2024, 1, 1, 0, 0, 0, micros, UTC) for micros in (80_001, 80_758)]),
    "price": (pa.decimal128(38, 2), [Decimal("-1.28"), Decimal("123456789012345678901234567890.01")]),
    "text": (pa.string(), ["a" * 100, "é" * 99 + "z"]),
    "large": (pa.int64(), [-(2**63) + 1, 2**63 - 1]),
}


def two_files(format, lake, **options):
    table = create(format, lake, **options)
    table.append((1, day(-1)), (2, day(0)))
    table.append((3, day(0)))
    table.policy(compact={})
    return table


@every_format
def test_no_bound_hides_a_row_from_a_reader(disk, lakesweep, format):
    table = create(format, disk, pa.schema({"id": pa.int64()} | {name: kind for name, (kind, _) in EXTREMES.items()}))
    for id in (0, 1):
        table.append((id, *(values[id] for _, values in EXTREMES.values())))
    table.append((2,))
    table.policy(compact={})

    sweep(lakesweep)

    for name, (_, values) in EXTREMES.items():
        spelled = [value.isoformat() if name == "at" else value for value in values]
        found = [table.ids(f"{name} = '{value}'") for value in spelled]
        assert (found, table.ids(f"{name} IS NULL")) == ([[0], [1]], [2]), name


@every_format
def test_retention_can_drop_a_rewritten_file_by_its_statistics(disk, lakesweep, format):
    table = create(format, disk)
    for id in (1, 2):
        table.append((id, day(-id)))
    table.policy(compact={})
    sweep(lakesweep)
    table.policy(**retention(column="day"))
    assert (sweep(lakesweep)["dropped_files"], table.ids()) == (1, [])


def test_an_iceberg_file_has_field_ids_and_only_the_statistics_that_the_owner_allows(disk, lakesweep):
    properties = {"write.metadata.metrics.column.who": "none", "write.metadata.metrics.column.day": "counts"}
    table = Iceberg(disk, properties=properties)
    for id in (1, 2):
        table.append((id, day(0), "private"))
    table.policy(compact={})

    sweep(lakesweep)

    ((uri, file),) = table.data_files().items()
    assert [field.metadata[b"PARQUET:field_id"] for field in table.parquet(uri).schema_arrow] == [b"1", b"2", b"3"]
    assert (set(file.lower_bounds), set(file.upper_bounds), set(file.null_value_counts)) == ({1}, {1}, {1, 2})
    assert table.parquet(uri).metadata.row_group(0).column(0).compression == "ZSTD"


def test_a_delta_file_has_statistics_only_for_the_columns_that_the_owner_indexes(disk, lakesweep):
    table = two_files("delta", disk, properties={"delta.dataSkippingNumIndexedCols": "1"})
    sweep(lakesweep)
    (file,) = table.actions("add")
    assert json.loads(file["stats"])["maxValues"] == {"id": 3}


def test_compaction_keeps_the_sequence_number_that_later_equality_deletes_are_held_against(disk, lakesweep):
    table = two_files("iceberg", disk)
    sweep(lakesweep)
    (entry,) = table.entries()
    assert (entry.sequence_number, entry.file_sequence_number) == (2, 3)


@every_format
def test_a_column_that_was_added_later_is_null_in_the_rows_from_before(disk, lakesweep, format):
    table = two_files(format, disk)
    wider = pa.table({"id": [4], "tags": [["a", None]], "place": [{"city": "Bern"}]})
    if format == "iceberg":
        table.table.update_schema().union_by_name(wider.schema).commit()
    table.write(wider)
    rows = table.rows()
    assert sweep(lakesweep)["rewrite"]["rewritten_files"] == 3
    assert table.rows() == rows


def add_column(kind):
    def edit(metadata):
        metadata |= {"format-version": 3, "next-row-id": 0, "last-column-id": 4}
        metadata["schemas"][-1]["fields"].append({"id": 4, "name": "extra", "required": False, "type": kind})

    return edit


@pytest.mark.parametrize(
    ("named", "edit"),
    [
        ("geometry", add_column("geometry(srid:4326)")),
        ("geography", add_column({"type": "list", "element-id": 5, "element-required": False, "element": "geography"})),
        ("encrypt", lambda metadata: metadata["properties"].update({"encryption.key-id": "key-1"})),
    ],
    ids=["geometry", "nested_geography", "encrypted"],
)
def test_an_iceberg_table_that_cannot_be_rewritten_is_refused_by_name(disk, lakesweep, named, edit):
    table = two_files("iceberg", disk)
    with disk.editing(table.table) as metadata:
        edit(metadata)
    with untouched(disk):
        assert named in sweep(lakesweep, status="refused")["reason"]


@pytest.mark.parametrize(
    ("named", "feature", "properties"),
    [
        ("UniForm", None, {"delta.universalFormat.enabledFormats": "iceberg"}),
        ("icebergCompat", "icebergCompatV2", {"delta.enableIcebergCompatV2": "true"}),
        ("teleportation", "teleportation", {}),
    ],
    ids=["uniform", "iceberg_compat", "unknown"],
)
def test_a_delta_table_that_cannot_be_rewritten_is_refused_by_name(disk, lakesweep, named, feature, properties):
    table = two_files("delta", disk)
    (protocol,), (metadata,) = table.actions("protocol", 0), table.actions("metaData", 0)
    protocol["writerFeatures"] += filter(None, [feature])
    metadata["configuration"] |= properties
    table.commit({"protocol": protocol}, {"metaData": metadata})
    with untouched(disk):
        assert named.lower() in sweep(lakesweep, status="refused")["reason"].lower()


def test_a_delta_table_on_s3_is_not_rewritten_without_a_word_about_its_writers(cloud, lakesweep):
    table = two_files("delta", cloud)
    cloud.policy({"paths": [table.location], "compact": {}})
    with untouched(cloud):
        assert "safe_writers" in sweep(lakesweep, status="refused")["reason"]


@pytest.mark.parametrize("damage", ["flipped_bit", "missing"])
def test_a_deletion_vector_that_cannot_be_trusted_brings_no_row_back(disk, lakesweep, damage):
    table = Delta(disk)
    table.append((1,), (2,), (3,))
    table.mask(2)
    (vector,) = (uri for uri in disk.files() if uri.endswith(".bin"))
    body = bytearray(disk.get(vector))
    body[-6] ^= 1
    disk.delete(vector) if damage == "missing" else disk.put(vector, bytes(body))
    table.policy(compact={})
    commits = table.commits()

    assert (lakesweep("apply", "--yes").code, table.commits()) == (1, commits)
