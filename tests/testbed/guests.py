"""Tables that no rule names, and that refer to a file in another table's location."""

from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.table import Table
from pyiceberg.typedef import Record

from .delta import DeltaLog, add
from .emulator import Emulator
from .hive import HiveTable
from .iceberg import SCHEMA
from .lakes import Lake

FORMATS = ("iceberg", "delta", "hive")
NAME = "other.guest"


def import_file(lake: Lake, table: Table, file: str, rows: int = 1) -> None:
    """Adds a file where it lies."""
    entry = DataFile.from_args(
        content=DataFileContent.DATA,
        file_path=file,
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=rows,
        file_size_in_bytes=len(lake.get(file)),
    )
    with table.refresh().transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        append.append_data_file(entry)


def importer(lake: Lake, file: str, location: str | None = None) -> Table:
    lake.catalog.create_namespace_if_not_exists("other")
    table = lake.catalog.create_table(NAME, SCHEMA, location)
    import_file(lake, table, file)
    return table


def clone(lake: Lake, file: str) -> DeltaLog:
    """A shallow clone, which is in no catalog."""
    log = DeltaLog(lake, "clone")
    log.commit(add(log.file(0) | {"path": file, "size": len(lake.get(file))}))
    return log


def create(format: str, aws: Emulator, lake: Lake, file: str) -> None:
    """Enters the guest in Glue as NAME."""
    if format == "iceberg":
        importer(lake, file)
    elif format == "delta":
        lake.catalog.create_namespace_if_not_exists("other")
        definition = {
            "Name": "guest",
            "Parameters": {"table_type": "DELTA"},
            "StorageDescriptor": {"Location": clone(lake, file).location},
        }
        aws.client("glue").create_table(DatabaseName="other", TableInput=definition)
    else:
        lake.delete(HiveTable(aws, {"part": "int"}, NAME).add(1, location=file.rpartition("/")[0]))


def drop(aws: Emulator) -> None:
    aws.client("glue").delete_table(DatabaseName="other", Name="guest")
