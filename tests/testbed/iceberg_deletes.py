"""Position and equality delete files for Iceberg v2, which PyIceberg does not write by itself."""

import uuid
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestContent, ManifestWriter, ManifestWriterV2
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Operation
from pyiceberg.table.update.snapshot import _FastAppendFiles

POSITIONS = pa.schema(
    [
        pa.field("file_path", pa.string(), False, {"PARQUET:field_id": "2147483546"}),
        pa.field("pos", pa.int64(), False, {"PARQUET:field_id": "2147483545"}),
    ]
)


class DeleteManifest(ManifestWriterV2):
    def content(self) -> ManifestContent:
        return ManifestContent.DELETES

    @property
    def _meta(self) -> dict[str, str]:
        return super()._meta | {"content": "deletes"}


class _AddDeletes(_FastAppendFiles):
    def new_manifest_writer(self, spec: PartitionSpec) -> ManifestWriter:
        return DeleteManifest(spec, self.schema(), self.new_manifest_output(), self._snapshot_id, self._compression)


def delete_positions(table: Table, positions: Iterable[tuple[DataFile, int]]) -> str:
    """Commits one delete file for these rows, which must share a partition of the current spec."""
    files, rows = zip(*sorted(positions, key=lambda each: (each[0].file_path, each[1])), strict=True)
    deletes = pa.table([[file.file_path for file in files], rows], schema=POSITIONS)
    return _commit(table, deletes, content=DataFileContent.POSITION_DELETES, partition=files[0].partition)


def delete_equal(table: Table, beside: DataFile, statistics: dict[str, Any] | None = None, **columns: list[Any]) -> str:
    """Commits an equality delete in the partition of a file."""
    schema = table.schema().select(*columns)
    deletes = pa.table(columns, schema_to_pyarrow(schema))
    ids = [field.field_id for field in schema.fields]
    return _commit(
        table,
        deletes,
        content=DataFileContent.EQUALITY_DELETES,
        partition=beside.partition,
        equality_ids=ids,
        **statistics or {},
    )


def _commit(table: Table, deletes: pa.Table, **facts: Any) -> str:
    output = table.io.new_output(f"{table.location()}/data/{uuid.uuid4()}-deletes.parquet")
    with output.create() as stream:
        pq.write_table(deletes, stream)
    file = DataFile.from_args(
        file_path=output.location,
        file_format=FileFormat.PARQUET,
        record_count=len(deletes),
        file_size_in_bytes=len(output),
        **facts,
    )
    file.spec_id = table.spec().spec_id
    with table.refresh().transaction() as transaction, _AddDeletes(Operation.DELETE, transaction, table.io) as update:
        update.append_data_file(file)
    return output.location
