"""A search for values in stored objects that shares nothing with the product's: it goes by content, not by name."""

import gzip
import json
import struct
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from decimal import Decimal
from typing import Any
from urllib.parse import unquote_plus
from uuid import UUID

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import zstandard

from .emulator import Emulator
from .lakes import Lake

# Iceberg cuts bounds to 16 characters, and raises the last one of an upper bound.
_BOUND_LENGTH = 15


def versions(aws: Emulator, bucket: str = "lake") -> dict[tuple[str, str], bytes]:
    """Every version by its URI and id. A delete marker is empty, but its key may still tell."""
    s3, found = aws.client("s3"), {}
    for page in s3.get_paginator("list_object_versions").paginate(Bucket=bucket):
        for each in page.get("Versions", ()):
            body = s3.get_object(Bucket=bucket, Key=each["Key"], VersionId=each["VersionId"])["Body"].read()
            found[f"s3://{bucket}/{each['Key']}", each["VersionId"]] = body
        found |= {(f"s3://{bucket}/{each['Key']}", each["VersionId"]): b"" for each in page.get("DeleteMarkers", ())}
    return found


def keep_versions(aws: Emulator, *buckets: str) -> None:
    for bucket in buckets or ("lake", "ops"):
        aws.client("s3").put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})


def in_versions(aws: Emulator, *values: object) -> set[str]:
    """The objects of the lake and of `state` that hold one of the values, in any version or in their key."""
    stored = versions(aws) | versions(aws, "ops")
    return {uri for (uri, _), body in stored.items() if holds([uri, body], *values)}


def in_files(lake: Lake, *values: object) -> set[str]:
    """The same for current objects."""
    stored = lake.sizes(lake.warehouse) | lake.sizes(lake.state)
    return {uri for uri in stored if holds([uri, lake.get(uri)], *values)}


def holds(content: object, *values: object) -> bool:
    """The values must be unusual enough not to turn up by chance."""
    needles = [needle for value in values for needle in _spellings(value)]
    return any(needle in leaf for leaf in _leaves(content) for needle in needles)


def _spellings(value: object) -> Iterator[bytes]:
    yield str(value)[:_BOUND_LENGTH].encode()
    if isinstance(value, int) and value.bit_length() < 64:
        yield struct.pack("<q", value)
    if isinstance(value, UUID):
        yield value.bytes


def _leaves(value: object) -> Iterator[bytes]:
    match value:
        case bytes():
            yield value
            yield from _leaves(_decoded(value))
        case str():
            yield from _leaves(value.encode())
            # A partition's folder is escaped, and a Delta log escapes its path again.
            yield unquote_plus(unquote_plus(value)).encode()
        case dict():
            yield from _leaves(list(value.items()))
        case list() | tuple():
            for item in value:
                yield from _leaves(item)
        case int() | Decimal() | date() | UUID():
            yield str(value).encode()


def _decoded(body: bytes) -> Any:
    if body.startswith(b"PAR1"):
        return _parquet(body)
    if body.startswith(b"Obj\x01"):
        reader = fastavro.reader(pa.BufferReader(body))
        return [reader.metadata, list(reader)]
    if body.startswith(b"PFA1"):
        return _puffin(body)
    if body.startswith(b"\x1f\x8b\x08"):
        return gzip.decompress(body)
    if body.startswith(b"\x28\xb5\x2f\xfd"):
        return zstandard.ZstdDecompressor().decompressobj().decompress(body)
    if body.startswith((b"{", b"[")):
        for documents in ([body], body.splitlines()):
            with suppress(ValueError):
                return list(map(json.loads, documents))
    return None


def _parquet(body: bytes) -> list[Any]:
    """A dictionary page can keep a value that no row has."""
    file = pq.ParquetFile(pa.BufferReader(body))
    texts = [field.name for field in file.schema_arrow if field.type in (pa.string(), pa.large_string())]
    coded = pq.ParquetFile(pa.BufferReader(body), read_dictionary=texts).read(texts)
    return [file.read().to_pylist(), [chunk.dictionary.to_pylist() for column in coded for chunk in column.chunks]]


def _puffin(body: bytes) -> list[Any]:
    size, flags = struct.unpack("<II", body[-12:-4])
    assert not flags, "the footer is compressed"
    footer = json.loads(body[-12 - size : -12])
    return [footer, [body[blob["offset"] :][: blob["length"]] for blob in footer["blobs"]]]
