"""Spark with Iceberg and Delta: the reference writer and reader.

Mark the tests that use the fixture `spark`.
"""

import itertools
import os
from collections.abc import Iterator
from typing import Any

import pytest

from .catalogs import RestLake
from .emulator import Emulator
from .lakes import Lake, LocalLake
from .paths import JARS, TOOLS
from .wire import FIXTURE_KEY, REGION, SECRET_KEY

_EXTENSIONS = (
    "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
    "io.delta.sql.DeltaSparkSessionExtension",
)
_SETTINGS = {
    "spark.master": "local[2]",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.extraClassPath": f"{JARS}/*",
    # The tables are tiny, so compiling costs more time than it saves.
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    "spark.sql.codegen.wholeStage": "false",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.shuffle.partitions": "2",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.extensions": ",".join(_EXTENSIONS),
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.databricks.delta.snapshotPartitions": "2",
}
# Spark never forgets a catalog, so each lake gets a new name.
_CATALOG_NUMBERS = itertools.count()


class Spark:
    def __init__(self, session: Any, endpoint: str) -> None:
        self.session, self._endpoint = session, endpoint

    def sql(self, statement: str) -> list[Any]:
        return list(self.session.sql(statement).collect())

    def rows(self, source: str) -> list[dict[str, Any]]:
        """The rows of a table, or of anything else that can follow FROM, in a fixed order."""
        return sorted((row.asDict(recursive=True) for row in self.sql(f"SELECT * FROM {source}")), key=repr)

    def forget_delta_logs(self) -> None:
        self.session._jvm.org.apache.spark.sql.delta.DeltaLog.clearCache()

    def attach(self, lake: Lake) -> str:
        """Makes the lake's Iceberg catalog known to Spark, and answers with its name there."""
        name = f"lake{next(_CATALOG_NUMBERS)}"
        if isinstance(lake, LocalLake):
            # The JDBC catalog sees only the rows that bear its own name, so the lake's must take Spark's.
            lake.rename_catalog(name)
            options = {
                "type": "jdbc",
                "uri": f"jdbc:sqlite:{lake.database}",
                "jdbc.schema-version": "V1",
                "clients": "1",
            }
        else:
            options = {"type": "glue", "glue.endpoint": self._endpoint}
            if isinstance(lake, RestLake):
                options = {
                    "type": "rest",
                    "uri": f"http://{lake.gateway.handlers.address}",
                    "io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
                    "rest-table-cache.max-entries": "0",
                }
            options |= {
                "s3.endpoint": self._endpoint,
                "s3.path-style-access": "true",
                "s3.access-key-id": FIXTURE_KEY,
                "s3.secret-access-key": SECRET_KEY,
                "client.region": REGION,
            }
        self.session.conf.set(f"spark.sql.catalog.{name}", "org.apache.iceberg.spark.SparkCatalog")
        for key, value in (options | {"warehouse": lake.warehouse, "cache-enabled": "false"}).items():
            self.session.conf.set(f"spark.sql.catalog.{name}.{key}", value)
        return name


@pytest.fixture(scope="session")
def spark(emulator: Emulator, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Spark]:
    """One JVM for the whole test run. It inherits the emulator's AWS settings from this process."""
    from pyspark.sql import SparkSession

    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    if (TOOLS / "lib/jvm").is_dir():
        os.environ["JAVA_HOME"] = str(TOOLS / "lib/jvm")
    settings: dict[str, Any] = _SETTINGS | {"spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("spark"))}
    session = SparkSession.builder.config(map=settings).getOrCreate()
    session.sparkContext.setLogLevel("ERROR")
    yield Spark(session, emulator.endpoint)
    session.stop()
