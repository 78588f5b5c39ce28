"""A policy that rewrites with both engines, and tables that give it work. A table's name starts with its engine."""

import json
from datetime import date, datetime, timedelta

from testbed.aging import NO_LIMIT
from testbed.erasing import ADA, ZED
from testbed.tables import Delta, Iceberg

AGED, TODAY = date(2020, 1, 1), date.today()
MONTH = timedelta(days=31)
HISTORY = {"snapshots": {"older_than": "3d", "override_table": True}, "orphans": {"older_than": "3d"}}
DELTA = {"delta": {"safe_writers": True}}
ROWS = {"retention": {"column": "day", "delete_after": "90d", "rows": True}}

REWRITE_POLICY = {
    "version": 1,
    "catalog": {"type": "glue"},
    "limits": NO_LIMIT,
    "rules": [
        {"name": "history", "tables": ["db.*"], **HISTORY, **DELTA},
        {"name": "theirs", "tables": ["db.athena_*"], "engine": "athena", **HISTORY},
        {"name": "rows", "tables": ["db.*_rows"], **ROWS},
        {"name": "small", "tables": ["db.*_small"], "compact": {}},
    ],
}
ENGINES = ("native", "athena", "delta")


def new_table(aws, lake, name):
    if not name.startswith("delta"):
        return Iceberg(lake, name=name)
    table = Delta(lake, name=name)
    lake.catalog.create_namespace_if_not_exists("db")
    storage = {"Location": table.location}
    definition = {"Name": name, "Parameters": {"table_type": "DELTA"}, "StorageDescriptor": storage}
    aws.client("glue").create_table(DatabaseName="db", TableInput=definition)
    return table


class Rewrites:
    """For each engine, one table with a file that straddles the cutoff and one with five small files."""

    def __init__(self, aws, lake, engines=ENGINES):
        self.rows = {f"db.{engine}_rows": new_table(aws, lake, f"{engine}_rows") for engine in engines}
        self.small = {f"db.{engine}_small": new_table(aws, lake, f"{engine}_small") for engine in engines}
        self.names = [*self.rows, *self.small]
        for table in self.rows.values():
            table.append((1, AGED), (2, TODAY), (3, None))
        for table in self.small.values():
            for id in range(5):
                table.append((id, TODAY))

    def assert_rewritten(self):
        for name, table in self.rows.items():
            assert (table.ids(), table.stored_ids(), table.masks()) == ([2, 3], [2, 3], 0), name
        for name, table in self.small.items():
            assert (table.ids(), len(table.files())) == ([0, 1, 2, 3, 4], 1), name


def people(aws, lake, engines=ENGINES):
    """Tables in which the rows 1 and 3 are those of the subjects."""
    tables = {f"db.{engine}_people": new_table(aws, lake, f"{engine}_people") for engine in engines}
    for table in tables.values():
        table.append((1, TODAY, ADA), (2, TODAY, "bea"))
        table.append((3, TODAY, ZED), (4, TODAY, "cy"))
    return tables


def a_month_passes(tables):
    for table in tables.values():
        table.age(MONTH)


def the_promised_date_passes(stack, tables):
    """A scheduled run leaves a waiting erasure alone until its date, so that moves into the past with the tables."""
    a_month_passes(tables)
    for uri in stack.aws.s3.uris(f"{stack.state_uri}/erasures/"):
        if "/tables/" in uri and b'"report"' in stack.aws.s3.get(uri):
            standing = json.loads(stack.aws.s3.get(uri))
            for record, key in ((standing["report"], "complete_by"), (standing["seal"], "time")):
                record[key] = (datetime.fromisoformat(record[key]) - MONTH).isoformat()
            stack.aws.s3.put(uri, json.dumps(standing).encode())


def local_policy(lakesweep, stack, policy=REWRITE_POLICY):
    """Lets commands work on a deployment's state."""
    (lakesweep.folder / "lakesweep.yaml").write_text(json.dumps(policy | {"state": stack.state_uri}))
