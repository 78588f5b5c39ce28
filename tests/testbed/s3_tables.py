"""S3 Tables: moto's control API, with maintenance settings and the limits of a table's storage."""

import json
from collections.abc import Iterator
from typing import Any

from moto.s3tables.models import s3tables_backends

from .gateway import ask_moto
from .wire import ACCOUNT, REGION, Json, Reply, Request, ServiceError

_ON_STORAGE = ("GetObject", "HeadObject", "PutObject", "CreateMultipartUpload", "UploadPart", "CompleteMultipartUpload")


def _tables() -> Iterator[Any]:
    for bucket in s3tables_backends[ACCOUNT][REGION].table_buckets.values():
        for namespace in bucket.namespaces.values():
            yield from namespace.tables.values()


def table_arn_of(bucket: str) -> str | None:
    """The table whose storage a bucket is."""
    return next((table.arn for table in _tables() if table.warehouse_location == f"s3://{bucket}"), None)


class S3Tables:
    """`snapshots` and `files` are the maintenance settings of every table, and of every table bucket."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        s3tables_backends[ACCOUNT][REGION].table_buckets.clear()
        self.snapshots: Json = {
            "status": "enabled",
            "settings": {"icebergSnapshotManagement": {"maxSnapshotAgeHours": 48}},
        }
        removal = {"unreferencedDays": 1, "nonCurrentDays": 4}
        self.files: Json = {"status": "enabled", "settings": {"icebergUnreferencedFileRemoval": removal}}

    def handle(self, request: Request) -> Reply:
        match request.operation:
            case "s3tables:GetTableMaintenanceConfiguration":
                settings = {"icebergSnapshotManagement": self.snapshots}
                return Reply.of_json({"tableARN": request.path[1], "configuration": settings})
            case "s3tables:GetTableBucketMaintenanceConfiguration":
                settings = {"icebergUnreferencedFileRemoval": self.files}
                return Reply.of_json({"tableBucketARN": request.path[1], "configuration": settings})
        reply = ask_moto(request)
        if request.operation == "s3tables:UpdateTableMetadataLocation" and reply.status == 200:
            # The API gives a namespace as a list, and moto as text.
            return Reply.of_json(json.loads(reply.body) | {"namespace": [request.path[2]]})
        return reply

    def check_storage(self, request: Request) -> None:
        is_allowed = request.operation.removeprefix("s3:") in _ON_STORAGE and "versionId" not in request.query
        if request.service == "s3" and request.bucket.endswith("--table-s3") and not is_allowed:
            raise ServiceError("MethodNotAllowed", f"A table's storage takes no {request.operation}", 405)
