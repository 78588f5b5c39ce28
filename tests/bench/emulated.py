"""Workloads on the test bed's emulator, and its count of the requests that a run's report prices."""

import time
from collections import Counter
from datetime import timedelta

from moto.glue.models import glue_backends

from testbed.emulator import Emulator
from testbed.wire import ACCOUNT, REGION, Request

from .stores import require_same
from .workloads import Workload

LAKE = "s3://lake"


def register(aws: Emulator, pointers: dict[str, str]) -> None:
    """Enters Iceberg tables in Glue without a request, which would take ten times as long."""
    catalog = glue_backends[ACCOUNT][REGION]
    for name, pointer in pointers.items():
        database, table = name.split(".")
        if database not in catalog.databases:
            aws.client("glue").create_database(DatabaseInput={"Name": database})
        definition = {
            "Name": table,
            "TableType": "EXTERNAL_TABLE",
            "Parameters": {"table_type": "ICEBERG", "metadata_location": pointer},
            "StorageDescriptor": {"Location": pointer.rpartition("/metadata/")[0]},
        }
        catalog.create_table(database, table, definition)


def load(aws: Emulator, workload: Workload) -> None:
    for table in workload.tables:
        for key in table.metadata:
            path = workload.folder / key
            aws.s3.put(f"{LAKE}/{key}", path.read_bytes(), timedelta(seconds=time.time() - path.stat().st_mtime))
        for key, _ in table.data():
            aws.s3.put(f"{LAKE}/{key}", b"", timedelta(seconds=time.time() - table.shape.seconds(table.now)))
    register(aws, {table.name: f"{LAKE}/{table.pointer}" for table in workload.tables if table.pointer})


def check(aws: Emulator, workload: Workload) -> None:
    require_same({uri.removeprefix(f"{LAKE}/") for uri in aws.s3.uris(f"{LAKE}/")}, workload.survivors())


def _kind(request: Request) -> str:
    if request.service != "s3":
        return request.service
    verbs = {"s3:List": "s3_list", "s3:Delete": "s3_delete", "s3:Put": "s3_write", "s3:Copy": "s3_write"}
    return next((kind for verb, kind in verbs.items() if request.operation.startswith(verb)), "s3_read")


def requests_by_kind(aws: Emulator) -> Counter[str]:
    return Counter(map(_kind, aws.requests()))
