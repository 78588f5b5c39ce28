"""Lakes on the emulated S3 whose catalog is not our own Glue. PyIceberg writes through that same catalog."""

from pathlib import Path
from typing import Any
from urllib.parse import quote

from pyiceberg.catalog import MetastoreCatalog
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import CommitTableResponse, Table

from . import postgres, rest
from .emulator import Emulator
from .iceberg import StoreIO, glue_catalog
from .lakes import GlueLake
from .wire import OTHER_ACCOUNT, OTHER_FIXTURE_KEY, Json

OTHER_REGION, OTHER_BUCKET = "eu-west-1", "theirs"
OTHER_ROLE = f"arn:aws:iam::{OTHER_ACCOUNT}:role/lakesweep"
_IO = {"py-io-impl": f"{StoreIO.__module__}.StoreIO"}


def store_secret(aws: Emulator, name: str, text: str) -> Json:
    """Answers with what a policy says in its place."""
    secrets = aws.client("secretsmanager")
    try:
        secrets.create_secret(Name=name, SecretString=text)
    except secrets.exceptions.ResourceExistsException:
        secrets.put_secret_value(SecretId=name, SecretString=text)
    return {"secret": name}


class _OtherLake(GlueLake):
    def pointer(self, name: str) -> str:
        return self.catalog.load_table(name).metadata_location

    def register(self, name: str, metadata_file: str) -> None:
        self.catalog.create_namespace_if_not_exists(name.rpartition(".")[0])
        self.catalog.register_table(name, metadata_file)


class RestLake(_OtherLake):
    def __init__(self, aws: Emulator, folder: Path, gateway: rest.Gateway) -> None:
        super().__init__(aws, folder)
        self.gateway, self.warehouse = gateway, "s3://lake/rest"
        self.catalog = RestCatalog("rest", uri=f"http://{gateway.handlers.address}", **_IO)
        login = {"client_id": "lakesweep", "client_secret": store_secret(aws, "rest", rest.CLIENT_SECRET)}
        self.catalog_keys = {"type": "rest", "uri": gateway.uri, "warehouse": rest.WAREHOUSE, "oauth2": login}


class PostgresLake(_OtherLake):
    def __init__(self, aws: Emulator, folder: Path, server: postgres.Postgres) -> None:
        super().__init__(aws, folder)
        self.warehouse, place = "s3://lake/jdbc", f"127.0.0.1:{server.port}/postgres?sslmode=require"
        uri = f"postgresql+psycopg2://{postgres.USER}:{quote(postgres.PASSWORD, safe='')}@{place}"
        self.catalog = self.sql = SqlCatalog("jdbc", uri=uri, warehouse=self.warehouse, **_IO)
        self.sql.destroy_tables()
        self.sql.create_tables()
        self.catalog_keys = {
            "type": "postgres",
            "url": f"postgresql://{postgres.USER}@{place}",
            "password": store_secret(aws, "postgres", f'{{"password": "{postgres.PASSWORD}"}}') | {"field": "password"},
            "ca_file": self.put("s3://ops/certificate.pem", server.certificate.read_bytes()),
        }


class ForeignLake(GlueLake):
    """Glue in another account and region, with a bucket that only that account's roles can reach."""

    def __init__(self, aws: Emulator, folder: Path) -> None:
        super().__init__(aws, folder)
        aws.s3.create_bucket(OTHER_BUCKET)
        aws.iam.foreign_buckets.add(OTHER_BUCKET)
        self._glue, self.warehouse = aws.client("glue", OTHER_FIXTURE_KEY, OTHER_REGION), f"s3://{OTHER_BUCKET}"
        self.catalog = glue_catalog(aws.s3, self._glue, self.warehouse)
        self.catalog_keys = {"type": "glue", "role": OTHER_ROLE, "external_id": "lake", "region": OTHER_REGION}


class _S3TablesCatalog(NoopCatalog, MetastoreCatalog):
    """As much of a catalog as PyIceberg needs to write."""

    def __init__(self, client: Any, arn: str) -> None:
        super().__init__("s3tables", **_IO)
        self._client, self._arn = client, arn

    def _keys(self, identifier: Any) -> Json:
        namespace, name = self.identifier_to_database_and_table(identifier)
        return {"tableBucketARN": self._arn, "namespace": namespace, "name": name}

    def _place(self, identifier: Any) -> Json:
        return dict(self._client.get_table_metadata_location(**self._keys(identifier)))

    def _point(self, identifier: Any, token: str, staged: Any) -> None:
        self._write_metadata(staged.metadata, staged.io, staged.metadata_location)
        change = {"versionToken": token, "metadataLocation": staged.metadata_location}
        self._client.update_table_metadata_location(**self._keys(identifier), **change)

    def create_namespace_if_not_exists(self, *_: Any, **__: Any) -> None:
        """The lake has made `db`."""

    def create_table(self, identifier: Any, schema: Any, *_: Any, **options: Any) -> Table:
        self._client.create_table(**self._keys(identifier), format="ICEBERG")
        place = self._place(identifier)
        staged = self._create_staged_table(identifier, schema, place["warehouseLocation"], **options)
        self._point(identifier, place["versionToken"], staged)
        return self.load_table(identifier)

    def load_table(self, identifier: Any) -> Table:
        file, io = self._place(identifier)["metadataLocation"], StoreIO()
        metadata = FromInputFile.table_metadata(io.new_input(file))
        return Table(self.identifier_to_tuple(identifier), metadata, file, io, self)

    def commit_table(self, table: Table, requirements: Any, updates: Any) -> CommitTableResponse:
        token = self._place(table.name())["versionToken"]
        staged = self._update_and_stage_table(self.load_table(table.name()), table.name(), requirements, updates)
        self._point(table.name(), token, staged)
        return CommitTableResponse.model_validate(
            {"metadata": staged.metadata, "metadata-location": staged.metadata_location}
        )


class S3TablesLake(_OtherLake):
    def __init__(self, aws: Emulator, folder: Path) -> None:
        super().__init__(aws, folder)
        client = aws.client("s3tables")
        arn = client.create_table_bucket(name="tables")["arn"]
        client.create_namespace(tableBucketARN=arn, namespace=["db"])
        self.catalog, self.catalog_keys = _S3TablesCatalog(client, arn), {"type": "s3tables", "arn": arn}
