"""Has a released binary write a `state` with one of each record, and saves it with its lake.

LAKESWEEP_BIN_DIR=FOLDER PYTHONPATH=tests:tests/cli python tests/cli/released/write.py version-1
"""

import base64
import json
import lzma
import os
import sys
import tempfile
from datetime import date, datetime
from pathlib import Path

from sweeps import RULE, SNAPSHOTS_ONLY, old_table
from testbed.aging import NO_HISTORY, NO_LIMIT
from testbed.command import Lakesweep
from testbed.emulator import Emulator
from testbed.erasing import erase, people
from testbed.lakes import GlueLake
from testbed.tables import Iceberg
from testbed.wire import FIXTURE_KEY

COLD = {"tables": ["db.cold"], "archive": {"column": "day", "tiers": [{"after": "10y", "class": "GLACIER_IR"}]}}
RULES = [
    RULE | {"name": "planned", "tables": ["db.planned"]},
    SNAPSHOTS_ONLY | {"name": "killed", "tables": ["db.killed"]},
    {"tables": ["db.drop"], "retention": {"column": "day", "delete_after": "10y"}},
    {"tables": ["db.people"], "snapshots": NO_HISTORY["snapshots"]},
    COLD,
]
FILES = ("lakesweep.yaml", "plan.json")


def path(name):
    return Path(__file__).with_name(f"{name}.json.xz")


def killed_before_deleting(aws, lakesweep, table):
    gate = aws.faults.block("s3:DeleteObjects", match="/data/")
    process = lakesweep.spawn("apply", "--tables", table, "--yes")
    gate.wait()
    process.kill()
    process.wait()
    gate.drop()


def work(aws, lake, lakesweep):
    for name in ("planned", "killed"):
        old_table(lake, f"db.{name}")
    for name in ("drop", "cold"):
        table = Iceberg(lake, name=name)
        table.append((1, date(1999, 1, 1)))
        table.append((2, date(2999, 1, 1)))
    people("iceberg", lake, name="people", partition="who")
    lake.policy(*RULES, limits=NO_LIMIT)
    runs = {
        name: lakesweep("apply", "--tables", f"db.{name}", "--yes", "--json").json["run"] for name in ("drop", "cold")
    }
    lakesweep("plan", "--tables", "db.planned", "--out", "plan.json")
    killed_before_deleting(aws, lakesweep, "db.killed")
    erase(lakesweep, "--store-only", tables="db.people")
    killed_before_deleting(aws, lakesweep, "db.people")
    return runs


def save(aws, lake, name, runs):
    stored, tags = aws.s3.objects("s3://lake/") | aws.s3.objects("s3://ops/"), aws.s3.tiers.tags("s3://lake/")
    objects = {
        uri: [base64.b64encode(key.value).decode(), key.last_modified.isoformat(), tags.get(uri)]
        for uri, key in stored.items()
    }
    tables = {".".join(table): lake.pointer(".".join(table)) for table in lake.catalog.list_tables("db")}
    files = {file: (lake.folder / file).read_text() for file in FILES}
    document = {"runs": runs, "objects": objects, "tables": tables, "files": files}
    path(name).write_bytes(lzma.compress(json.dumps(document).encode()))


def restore(aws, lake, name):
    document = json.loads(lzma.decompress(path(name).read_bytes()))
    for uri, (body, modified, tags) in document["objects"].items():
        lake.put(uri, base64.b64decode(body))
        aws.s3.objects(uri)[uri].last_modified = datetime.fromisoformat(modified)
        if tags:
            aws.s3.tiers.set_tags(uri, tags)
    for table, metadata_file in document["tables"].items():
        lake.register(table, metadata_file)
    for file, text in document["files"].items():
        (lake.folder / file).write_text(text)
    return document["runs"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        emulator = Emulator(Path(folder))
        os.environ.update(emulator.environment(FIXTURE_KEY))
        for bucket in ("lake", "ops"):
            emulator.s3.create_bucket(bucket)
        cloud = GlueLake(emulator, Path(folder))
        save(emulator, cloud, sys.argv[1], work(emulator, cloud, Lakesweep(emulator.environment(), Path(folder))))
        emulator.stop()
