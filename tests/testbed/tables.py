"""An Iceberg table of PyIceberg's and a Delta table of delta-rs's behind one interface, for the steps that rewrite."""

import io
import json
import struct
import uuid
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Any
from urllib.parse import unquote

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.manifest import DataFile
from pyroaring import BitMap64

from . import delta
from .aging import NO_LIMIT
from .iceberg_deletes import delete_positions
from .lakes import Lake, plain
from .wire import Json

FORMATS = ("iceberg", "delta")
SCHEMA = pa.schema([("id", pa.int64()), ("day", pa.date32()), ("who", pa.string())])
VECTORS = {"delta.enableDeletionVectors": "true"}
_VECTOR_MAGIC = 1681511377
_DELTA_TIMES = ("timestamp", "inCommitTimestamp", "deletionTimestamp", "modificationTime")


class Written(ABC):
    """`name` is the table's name in a report, and `scope` the keys of a rule that covers it."""

    lake: Lake
    schema: pa.Schema
    name: str
    location: str
    scope: Json

    @abstractmethod
    def write(self, rows: pa.Table, row_group: int | None = None) -> None: ...

    @abstractmethod
    def rows(self, where: str = "true") -> list[Json]:
        """In a fixed order. The reader skips the files that statistics rule out."""

    @abstractmethod
    def files(self) -> set[str]:
        """The live data files."""

    @abstractmethod
    def masks(self) -> int:
        """The number of live delete files or deletion vectors."""

    @abstractmethod
    def delete(self, where: str) -> None:
        """Rewrites the files that hold such rows."""

    @abstractmethod
    def _mask(self, file: str, positions: list[int]) -> None: ...

    @abstractmethod
    def commits(self) -> int: ...

    @abstractmethod
    def age(self, by: timedelta) -> None:
        """Moves the table's history and files into the past."""

    def append(self, *rows: Sequence[object]) -> set[str]:
        """One commit of rows that are given as tuples, with nulls for what is left out. Answers with its files."""
        before = self.files()
        self.write(pa.Table.from_pylist([dict(zip(self.schema.names, row, strict=False)) for row in rows], self.schema))
        return self.files() - before

    def ids(self, where: str = "true") -> list[int]:
        return sorted(row["id"] for row in self.rows(where))

    def parquet(self, file: str) -> pq.ParquetFile:
        return pq.ParquetFile(pa.BufferReader(self.lake.get(file)))

    def stored_ids(self, files: Iterable[str] | None = None) -> list[int]:
        """What the live files hold, masked or not."""
        return sorted(id for file in files or self.files() for id in self._ids_in(file))

    def mask(self, *ids: int) -> None:
        """Deletes rows and leaves their files as they are: one commit for each file."""
        for file in sorted(self.files()):
            if positions := [position for position, id in enumerate(self._ids_in(file)) if id in ids]:
                self._mask(file, positions)

    def policy(self, top: Json | None = None, **sections: object) -> None:
        """One rule, and no limits unless `top` has some."""
        self.lake.policy({"name": "rule", **self.scope, **sections}, **({"limits": NO_LIMIT} | (top or {})))

    def _ids_in(self, file: str) -> list[int]:
        return list(self.parquet(file).read(["id"])["id"].to_pylist())


class Iceberg(Written):
    def __init__(
        self,
        lake: Lake,
        schema: pa.Schema = SCHEMA,
        partition: str | None = None,
        properties: Json | None = None,
        name: str = "t",
    ) -> None:
        self.lake, self.schema, self.name = lake, schema, f"db.{name}"
        lake.catalog.create_namespace_if_not_exists("db")
        self.table = lake.catalog.create_table(self.name, schema, properties=properties or {})
        if partition:
            self.table.update_spec().add_identity(partition).commit()
        self.location, self.scope = plain(self.table.location()), {"tables": [self.name]}

    def write(self, rows: pa.Table, row_group: int | None = None) -> None:
        if row_group:
            self.table.refresh().transaction().set_properties(
                {"write.parquet.row-group-limit": row_group}
            ).commit_transaction()
        self.table.refresh().append(rows)

    def rows(self, where: str = "true") -> list[Json]:
        return sorted(self.table.refresh().scan(where).to_arrow().to_pylist(), key=repr)

    def entries(self) -> list[Any]:
        """The live entries of data and delete manifests."""
        head = self.table.refresh().current_snapshot()
        manifests = head.manifests(self.table.io) if head else []
        return [entry for manifest in manifests for entry in manifest.fetch_manifest_entry(self.table.io)]

    def data_files(self) -> dict[str, DataFile]:
        files = (entry.data_file for entry in self.entries())
        return {plain(file.file_path): file for file in files if not file.content}

    def files(self) -> set[str]:
        return set(self.data_files())

    def masks(self) -> int:
        return sum(bool(entry.data_file.content) for entry in self.entries())

    def delete(self, where: str) -> None:
        self.table.refresh().delete(where)

    def _mask(self, file: str, positions: list[int]) -> None:
        masked = self.data_files()[file]
        delete_positions(self.table, [(masked, position) for position in positions])

    def commits(self) -> int:
        return len(self.table.refresh().snapshots())

    def age(self, by: timedelta) -> None:
        self.lake.age(self.table, by)


class Delta(Written):
    """Has deletion vectors enabled, unless it is given other properties."""

    def __init__(
        self,
        lake: Lake,
        schema: pa.Schema = SCHEMA,
        partition: str | None = None,
        properties: Json | None = None,
        name: str = "t",
    ) -> None:
        self.lake, self.schema, self.location = lake, schema, f"{lake.warehouse}/{name}"
        self.name = self.location.removeprefix("file://")
        self.scope = {"paths": [self.location], "delta": {"safe_writers": True}}
        with delta.on_disk(lake, self.location) as folder:
            folder.mkdir(parents=True, exist_ok=True)
            configuration = VECTORS if properties is None else properties
            deltalake.DeltaTable.create(folder, schema, partition_by=partition, configuration=configuration)

    def write(self, rows: pa.Table, row_group: int | None = None) -> None:
        properties = deltalake.WriterProperties(max_row_group_size=row_group, compression="SNAPPY")
        with delta.on_disk(self.lake, self.location) as folder:
            deltalake.write_deltalake(folder, rows, mode="append", schema_mode="merge", writer_properties=properties)

    def add(self, rows: pa.Table, **style: Any) -> str:
        """Adds a file that PyArrow has written in this style."""
        body, name = io.BytesIO(), f"part-{self.commits()}.parquet"
        pq.write_table(rows, body, **({"compression": "zstd"} | style))
        self.lake.put(f"{self.location}/{name}", body.getvalue())
        stats = json.dumps({"numRecords": len(rows)})
        file = {"path": name, "size": body.tell(), "partitionValues": {}, "modificationTime": 1, "stats": stats}
        self.commit(delta.add(file | {"dataChange": True}))
        return f"{self.location}/{name}"

    def rows(self, where: str = "true") -> list[Json]:
        return delta.read(self.lake, self.location, where=where)

    def _log(self) -> list[str]:
        return sorted(uri for uri in self.lake.sizes(f"{self.location}/_delta_log") if uri.endswith(".json"))

    def actions(self, kind: str, version: int = -1) -> list[Json]:
        lines = map(json.loads, self.lake.get(self._log()[version]).splitlines())
        return [line[kind] for line in lines if kind in line]

    def adds(self) -> dict[str, Json]:
        """Replays the commits, of which none may have been cleaned. A file is known by its path and its vector."""

        def identity(file: Json) -> tuple[str, str, int]:
            vector = file.get("deletionVector") or {}
            return unquote(file["path"]), vector.get("pathOrInlineDv", ""), vector.get("offset", 0)

        live: dict[tuple[str, str, int], Json] = {}
        for version in range(self.commits()):
            for file in self.actions("remove", version):
                del live[identity(file)]
            live |= {identity(file): file for file in self.actions("add", version)}
        return {f"{self.location}/{path}": file for (path, _, _), file in live.items()}

    def files(self) -> set[str]:
        if f"{self.location}/_delta_log/{0:020}.json" in self._log():
            return set(self.adds())
        with delta.on_disk(self.lake, self.location) as folder:
            paths = pa.table(deltalake.DeltaTable(folder).get_add_actions())["path"].to_pylist()
        return {f"{self.location}/{unquote(path)}" for path in paths}

    def masks(self) -> int:
        return sum(bool(file.get("deletionVector")) for file in self.adds().values())

    def delete(self, where: str) -> None:
        with delta.on_disk(self.lake, self.location) as folder:
            deltalake.DeltaTable(folder).delete(where)

    def checkpoint(self) -> None:
        with delta.on_disk(self.lake, self.location) as folder:
            deltalake.DeltaTable(folder).create_checkpoint()

    def commit(self, *actions: Json) -> None:
        version = int(self._log()[-1].rpartition("/")[2][:20]) + 1
        lines = "\n".join(map(json.dumps, ({"commitInfo": {"timestamp": delta.milliseconds(0)}}, *actions)))
        self.lake.put(f"{self.location}/_delta_log/{version:020}.json", lines.encode())

    def _mask(self, file: str, positions: list[int], inline: bool = False) -> None:
        old, name = self.adds()[file], uuid.uuid4()
        assert not old.get("deletionVector"), "a file can be masked only once"
        bitmap = struct.pack("<I", _VECTOR_MAGIC) + BitMap64(positions).serialize()
        vector: Json = {"storageType": "i", "pathOrInlineDv": delta.z85(bitmap)}
        if not inline:
            body = b"\x01" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
            self.lake.put(f"{self.location}/deletion_vector_{name}.bin", body)
            vector = {"storageType": "u", "pathOrInlineDv": delta.z85(name.bytes), "offset": 1}
        vector |= {"sizeInBytes": len(bitmap), "cardinality": len(positions)}
        removal = delta.remove(old, deletionTimestamp=delta.milliseconds(0))
        self.commit(removal, delta.add(old | {"deletionVector": vector}))

    def mask_inline(self, file: str, *positions: int) -> None:
        self._mask(file, list(positions), inline=True)

    def commits(self) -> int:
        return len(self._log())

    def age(self, by: timedelta) -> None:
        def aged(action: Json) -> Json:
            for body in filter(None, action.values()):
                body |= {key: body[key] - by // timedelta(milliseconds=1) for key in _DELTA_TIMES if body.get(key)}
            return action

        for uri in self.lake.sizes(f"{self.location}/_delta_log"):
            if uri.endswith(".json"):
                lines = (json.dumps(aged(json.loads(line))) for line in self.lake.get(uri).splitlines())
                self.lake.put(uri, "\n".join(lines).encode(), self.lake.age_of(uri))
            elif uri.endswith(".parquet"):
                old = self.parquet(uri).read()
                new = pa.Table.from_pylist(list(map(aged, old.to_pylist())), old.schema)
                self.lake.put(uri, delta.parquet(new), self.lake.age_of(uri))
        self.lake.backdate(self.location, by)


def create(format: str, lake: Lake, *args: Any, **options: Any) -> Written:
    return (Iceberg if format == "iceberg" else Delta)(lake, *args, **options)
