"""Trino, the engine inside Athena, as the back end of the emulated Athena and as an independent reader."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import requests
from pyiceberg.catalog import Catalog
from pyiceberg.table import Table

from .athena_engine import LightEngine, QueryFailure, setting
from .athena_sql import Statement
from .paths import TOOLS
from .s3 import S3
from .wire import FIXTURE_KEY, REGION, SECRET_KEY

_HOME = TOOLS / "opt/trino-server"
_START_SECONDS = 600
_JVM_OPTIONS = (
    "-Xmx1G",
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseG1GC",
    "-Djdk.attach.allowAttachSelf=true",
    "-Dcom.amazonaws.sdk.disableEc2Metadata=true",
)


class Trino:
    def __init__(self, endpoint: str, folder: Path) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self._url = f"http://127.0.0.1:{port}"
        self._http = requests.Session()
        self._http.trust_env = False
        self._http.headers.update({"X-Trino-User": "athena", "X-Trino-Catalog": "iceberg", "X-Trino-Time-Zone": "UTC"})
        self._log = folder / "trino.log"
        _configure(folder, port, endpoint)
        launcher = [
            sys.executable,
            f"{_HOME}/bin/launcher.py",
            "run",
            f"--etc-dir={folder}",
            f"--data-dir={folder}/data",
        ]
        with self._log.open("w") as log:
            environment = os.environ | {"PATH": f"{TOOLS / 'bin'}{os.pathsep}{os.environ['PATH']}"}
            self._process = subprocess.Popen(launcher, env=environment, stdout=log, stderr=log)

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while "SERVER STARTED" not in self._log.read_text() or not self._can_scan():
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Trino did not start:\n{self._log.read_text()[-4000:]}")
            time.sleep(0.2)

    def _can_scan(self) -> bool:
        """Trino takes queries before it knows that its node has the catalogs, which it looks up every five seconds.

        One look finds them all, so a scan of any catalog shows that it has happened.
        """
        try:
            self.sql("SELECT name FROM tpch.tiny.region")
        except QueryFailure as failure:
            if str(failure).startswith(("NO_NODES_AVAILABLE", "GENERIC_INTERNAL_ERROR: nodes is empty")):
                return False
            raise
        return True

    def sql(self, statement: str) -> list[list[Any]]:
        answer = self._http.post(f"{self._url}/v1/statement", statement.encode()).json()
        rows = answer.get("data", [])
        while "nextUri" in answer:
            answer = self._http.get(answer["nextUri"]).json()
            rows += answer.get("data", [])
        if error := answer.get("error"):
            raise QueryFailure(f"{error['errorName']}: {error['message']}")
        return list(rows)

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()


class TrinoEngine(LightEngine):
    """Trino's procedures stand in for VACUUM and OPTIMIZE. It cannot set Athena's properties: PyIceberg does."""

    def __init__(self, s3: S3, catalog: Catalog, trino: Trino) -> None:
        super().__init__(s3, catalog)
        self._trino = trino

    def delete(self, table: Table, statement: Statement) -> None:
        self._trino.sql(f"DELETE FROM {_name(table)} WHERE {statement.where or 'true'}")

    def optimize(self, table: Table, statement: Statement) -> None:
        self._trino.sql(f"ALTER TABLE {_name(table)} EXECUTE optimize WHERE {statement.where or 'true'}")

    def vacuum(self, table: Table, deletes: bool) -> None:
        if not deletes:
            return super().vacuum(table, deletes)
        age = snapshot_age = setting(table, "vacuum_max_snapshot_age_seconds")
        # The procedure takes no count, so the age is stretched to cover the snapshots that must stay.
        kept = sorted(snapshot.timestamp_ms for snapshot in table.snapshots())
        if kept := kept[-setting(table, "vacuum_min_snapshots_to_keep") : -1]:
            snapshot_age = max(age, int(time.time() - kept[0] / 1000) + 60)
        name = _name(table)
        self._trino.sql(f"ALTER TABLE {name} EXECUTE expire_snapshots(retention_threshold => '{snapshot_age}s')")
        self._trino.sql(f"ALTER TABLE {name} EXECUTE remove_orphan_files(retention_threshold => '{age}s')")


def _name(table: Table) -> str:
    return ".".join(f'"{part}"' for part in table.name())


def _configure(folder: Path, port: int, endpoint: str) -> None:
    (folder / "catalog").mkdir()
    # With only these plugins, Trino starts in a fraction of the time.
    (folder / "plugins").mkdir()
    for plugin in ("iceberg", "tpch"):
        (folder / "plugins" / plugin).symlink_to(_HOME / "plugin" / plugin)
    access = {"region": REGION, "aws-access-key": FIXTURE_KEY, "aws-secret-key": SECRET_KEY}
    files: dict[str, dict[str, object]] = {
        "node.properties": {
            "node.environment": "test",
            "node.bind-ip": "127.0.0.1",
            "node.internal-address": "127.0.0.1",
        },
        "config.properties": {
            "http-server.http.port": port,
            "discovery.uri": f"http://127.0.0.1:{port}",
            "plugin.dir": folder / "plugins",
        },
        "catalog/tpch.properties": {"connector.name": "tpch"},
        "catalog/iceberg.properties": {
            "connector.name": "iceberg",
            "iceberg.catalog.type": "glue",
            "iceberg.expire_snapshots.min-retention": "0s",
            "iceberg.remove_orphan_files.min-retention": "0s",
            "hive.metastore.glue.endpoint-url": endpoint,
            "hive.s3.endpoint": endpoint,
            "hive.s3.path-style-access": "true",
            "hive.s3.ssl.enabled": "false",
            **{f"hive.{client}.{key}": value for client in ("metastore.glue", "s3") for key, value in access.items()},
        },
    }
    # Athena's name for the catalog, which a view made for Athena refers to.
    files["catalog/awsdatacatalog.properties"] = files["catalog/iceberg.properties"]
    for name, settings in files.items():
        (folder / name).write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    (folder / "jvm.config").write_text("\n".join(_JVM_OPTIONS))
