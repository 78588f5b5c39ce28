"""Glue: moto's catalog with compare-and-swap, archiving, input checks, optimizers and unhelpful paging."""

import json
import threading
from typing import Any

from moto.glue.models import glue_backends
from moto.lakeformation.models import lakeformation_backends

from .gateway import ask_moto
from .wire import ACCOUNT, REGION, Json, Reply, Request, ServiceError

TABLE_INPUT_FIELDS = frozenset(
    {
        "Description",
        "FederatedTable",
        "LastAccessTime",
        "LastAnalyzedTime",
        "Name",
        "Owner",
        "Parameters",
        "PartitionKeys",
        "Retention",
        "StorageDescriptor",
        "TableType",
        "TargetTable",
        "ViewDefinition",
        "ViewExpandedText",
        "ViewOriginalText",
    }
)

# For each listing: the field that holds its items, the field that names one, and the largest legal page.
_LISTINGS = {
    "glue:GetDatabases": ("DatabaseList", "Name", 100),
    "glue:GetTables": ("TableList", "Name", 100),
    "glue:GetPartitions": ("Partitions", "Values", 1000),
}
_BATCHES = {
    "glue:BatchDeletePartition": ("PartitionsToDelete", 25),
    "glue:BatchCreatePartition": ("PartitionInputList", 100),
    "glue:BatchDeleteTableVersion": ("VersionIds", 100),
}
_SHORT_PAGE = 60
_OPTIMIZERS = ("compaction", "retention", "orphan_file_deletion")


class Glue:
    """Every listing opens with an empty page, and no page holds more than `page_size` items."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._optimizers: dict[tuple[str, str], Json] = {}
        self.page_size = _SHORT_PAGE

    def _catalog(self, request: Request) -> Any:
        return glue_backends[request.account][request.region]

    @property
    def _registered(self) -> dict[str, Any]:
        """The locations that Lake Formation manages, by ARN."""
        return lakeformation_backends[ACCOUNT][REGION].resources

    def reset(self) -> None:
        self.page_size = _SHORT_PAGE
        with self._lock:
            for regions in glue_backends.values():
                for catalog in regions.values():
                    catalog.databases.clear()
            self._optimizers.clear()
            self._registered.clear()

    def handle(self, request: Request) -> Reply:
        params = _with_lowercase_names(request.params)
        _check(request.operation, params)
        request = request.with_params(params)
        with self._lock:
            if request.operation in _LISTINGS:
                return self._page(request)
            if request.operation == "glue:UpdateTable":
                return self._update_table(request)
            if request.operation in (f"glue:{verb}TableOptimizer" for verb in ("Create", "Get", "Update", "Delete")):
                return self._optimizer(request)
            reply = ask_moto(request)
            if request.operation == "glue:GetTable" and reply.status == 200:
                return Reply.of_json({"Table": self._with_registration(json.loads(reply.body)["Table"])})
            return reply

    def _with_registration(self, table: Json) -> Json:
        location = table.get("StorageDescriptor", {}).get("Location", "")
        arn = f"arn:aws:s3:::{location.partition('://')[2]}/"
        registered = any(arn.startswith(f"{above.rstrip('/')}/") for above in self._registered)
        return table | {"IsRegisteredWithLakeFormation": registered}

    def _optimizer(self, request: Request) -> Reply:
        params, verb = request.params, request.operation.removeprefix("glue:").removesuffix("TableOptimizer")
        if not params.get("CatalogId") or params.get("Type") not in _OPTIMIZERS:
            raise ServiceError("ValidationException", f"CatalogId and a Type of {_OPTIMIZERS} are required")
        if params["CatalogId"] != request.account:
            raise ServiceError("AccessDeniedException", f"No access to the catalog {params['CatalogId']}")
        database, key = self._catalog(request).databases.get(params["DatabaseName"]), (request.subject, params["Type"])
        if not (database and params["TableName"] in database.tables):
            raise ServiceError("EntityNotFoundException", f"Table {request.subject} not found")
        if verb == "Create" and key in self._optimizers:
            raise ServiceError("AlreadyExistsException", "The table optimizer already exists")
        if verb != "Create" and key not in self._optimizers:
            raise ServiceError("EntityNotFoundException", "The table optimizer does not exist")
        if verb == "Get":
            names = {name: params[name] for name in ("CatalogId", "DatabaseName", "TableName")}
            return Reply.of_json(names | {"TableOptimizer": self._optimizers[key]})
        if verb == "Delete":
            del self._optimizers[key]
        else:
            self._optimizers[key] = {"type": params["Type"], "configuration": params["TableOptimizerConfiguration"]}
        return Reply.of_json({})

    def _update_table(self, request: Request) -> Reply:
        params = request.params
        database = self._catalog(request).databases.get(params["DatabaseName"])
        table = database and database.tables.get(params["TableInput"]["Name"])
        if not table:
            return ask_moto(request)
        version = table.as_dict()["VersionId"]
        if params.get("VersionId", version) != version:
            raise ServiceError("ConcurrentModificationException", f"The table is now at version {version}")
        reply = ask_moto(request)
        if reply.status == 200 and params.get("SkipArchive"):
            table.delete_version(version)
        return reply

    def _page(self, request: Request) -> Reply:
        field, name, limit = _LISTINGS[request.operation]
        params = dict(request.params)
        size, token = params.pop("MaxResults", limit), params.pop("NextToken", None)
        if not 1 <= size <= limit:
            raise ServiceError("ValidationException", f"MaxResults must be between 1 and {limit}")
        wanted = params.pop("AttributesToGet", None)
        if wanted is not None and "NAME" not in wanted:
            raise ServiceError("InvalidInputException", "AttributesToGet must include NAME")
        items: list[Json] = []
        while True:
            reply = ask_moto(request.with_params(params))
            if reply.status != 200:
                return reply
            if token is None:
                return Reply.of_json({field: [], "NextToken": "after:"})
            answer = json.loads(reply.body)
            items += answer[field]
            if not answer.get("NextToken"):
                break
            params["NextToken"] = answer["NextToken"]

        def position(item: Json) -> str:
            return f"after:{item[name]}"

        rest = sorted((item for item in items if position(item) > token), key=position)
        page = rest[: min(size, self.page_size)]
        more = {"NextToken": position(page[-1])} if len(page) < len(rest) else {}
        if request.operation == "glue:GetTables":
            page = [self._with_registration(table) for table in page]
        if wanted is not None:
            kept = {"Name", "DatabaseName"} | ({"TableType"} if "TABLE_TYPE" in wanted else set())
            page = [{key: value for key, value in item.items() if key in kept} for item in page]
        return Reply.of_json({field: page, **more})


def _with_lowercase_names(params: Json) -> Json:
    params = dict(params)
    for field in ("DatabaseName", "TableName", "Name"):
        if field in params:
            params[field] = params[field].lower()
    for field in ("DatabaseInput", "TableInput"):
        if field in params:
            params[field] = _with_lowercase_names(params[field])
    return params


def _check(operation: str, params: Json) -> None:
    if illegal := set(params.get("TableInput", ())) - TABLE_INPUT_FIELDS:
        raise ServiceError("InvalidInputException", f"Unknown fields in TableInput: {sorted(illegal)}")
    if operation in _BATCHES:
        field, limit = _BATCHES[operation]
        if len(params[field]) > limit:
            raise ServiceError("ValidationException", f"{field} must have length less than or equal to {limit}")
