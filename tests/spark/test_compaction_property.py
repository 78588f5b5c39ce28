"""Spark writes a table of random types, nesting, evolution and deletes. After a compaction it reads the same rows, also
through filters that statistics and partitions answer."""

import os
import random

import pytest

from awkward_rows import as_text
from testbed.aging import NO_LIMIT, sweep
from testbed.lakes import LocalLake

pytestmark = pytest.mark.spark

SEEDS = range(int(os.environ.get("LAKESWEEP_PROPERTY_SEEDS", 16)))
VALUES = {
    "BOOLEAN": ["true", "false"],
    "INT": ["-2147483648", "0", "7", "2147483647"],
    "BIGINT": ["-9223372036854775808", "1", "9223372036854775807"],
    "FLOAT": ["'NaN'", "'-0.0'", "1.5", "'Infinity'"],
    "DOUBLE": ["'NaN'", "'-Infinity'", "0.1", "1E308"],
    "DECIMAL(7, 2)": ["-1.28", "0", "99999.99"],
    "DECIMAL(38, 10)": ["-1234567890123456789012345678.0123456789", "0.0000000128"],
    "STRING": ["''", "'a b/c'", f"'{'ÿ😀' * 20}'", f"'{'z' * 70}'"],
    "BINARY": ["X''", "X'00'", f"X'{'FF' * 20}'"],
    "DATE": ["'1000-02-28'", "'1969-12-31'", "'2024-02-29'", "'9999-12-31'"],
    "TIMESTAMP": ["'1969-12-31 23:59:59.999999'", "'2024-03-31 02:30:00.080758'", "'9999-12-30 00:00:00'"],
}
WIDER = {"INT": "BIGINT", "FLOAT": "DOUBLE"}
DELTA = {"columnMapping.mode": "name", "enableDeletionVectors": "true", "enableTypeWidening": "true"}


def spelled(kind):
    """A kind is a name from VALUES, or a container's name with the kinds inside it."""
    match kind:
        case ("ARRAY", inner):
            return f"ARRAY<{spelled(inner)}>"
        case ("MAP", inner):
            return f"MAP<STRING, {spelled(inner)}>"
        case ("STRUCT", first, second):
            return f"STRUCT<a: {spelled(first)}, b: {spelled(second)}>"
    return kind


class History:
    def __init__(self, spark, name, seed):
        self.spark, self.name, self.dice = spark, name, random.Random(seed)
        self.names, self.rows = (f"c{number}" for number in range(100)), 0
        self.columns = {next(self.names): self.kind(depth) for depth in (0, 0, 0, 2, 2)}

    def kind(self, depth):
        container = self.dice.choice(["ARRAY", "MAP", "STRUCT", None]) if depth else None
        if container is None:
            return self.dice.choice(list(VALUES))
        return container, *(self.kind(depth - 1) for _ in range(1 + (container == "STRUCT")))

    def value(self, kind):
        if self.dice.random() < 0.2:
            return f"CAST(NULL AS {spelled(kind)})"
        some = range(self.dice.randrange(3))
        match kind:
            case ("ARRAY", inner):
                text = f"ARRAY({', '.join(self.value(inner) for _ in some)})"
            case ("MAP", inner):
                text = f"MAP({', '.join(f'{key}, {self.value(inner)}' for key in some)})"
            case ("STRUCT", first, second):
                text = f"NAMED_STRUCT('a', {self.value(first)}, 'b', {self.value(second)})"
            case _:
                text = self.dice.choice(VALUES[kind])
        return f"CAST({text} AS {spelled(kind)})"

    def create(self, using, partition, properties):
        columns = ", ".join(f"{name} {spelled(kind)}" for name, kind in self.columns.items())
        layout = f"PARTITIONED BY ({partition})" if partition else ""
        settings = ", ".join(f"'{key}'='{value}'" for key, value in properties.items())
        self.spark.sql(
            f"CREATE TABLE {self.name} (id INT, part INT, {columns}) USING {using} {layout} TBLPROPERTIES ({settings})"
        )

    def insert(self):
        ids, self.rows = range(self.rows, self.rows + 6), self.rows + 6
        rows = (f"({id}, {id % 2}, {', '.join(map(self.value, self.columns.values()))})" for id in ids)
        self.spark.sql(f"INSERT INTO {self.name} SELECT /*+ COALESCE(1) */ * FROM VALUES {', '.join(rows)}")

    def delete(self):
        self.spark.sql(f"DELETE FROM {self.name} WHERE id IN {tuple(self.dice.sample(range(self.rows), 2))}")

    def evolve(self):
        old, new = self.dice.choice(list(self.columns)), next(self.names)
        change = self.dice.choice(["add", "rename", "replace"])
        if self.columns[old] in WIDER:
            self.columns[old] = WIDER[self.columns[old]]
            changes = [f"ALTER COLUMN {old} TYPE {self.columns[old]}"]
        elif change == "rename":
            self.columns = {new if name == old else name: kind for name, kind in self.columns.items()}
            changes = [f"RENAME COLUMN {old} TO {new}"]
        else:
            added = old if change == "replace" else new
            changes = [f"DROP COLUMN {old}"] if self.columns.pop(added, None) else []
            self.columns[added] = self.kind(1)
            changes.append(f"ADD COLUMN {added} {spelled(self.columns[added])}")
        for text in changes:
            self.spark.sql(f"ALTER TABLE {self.name} {text}")

    def plain_columns(self):
        return [name for name, kind in self.columns.items() if kind in VALUES]

    def filters(self):
        """Spark skips NaN by the bounds in its own files, so no filter asks for what lies above a float."""
        for name in self.plain_columns():
            kind = self.columns[name]
            is_float = kind in ("FLOAT", "DOUBLE")
            value = self.dice.choice([text for text in VALUES[kind] if "NaN" not in text])
            yield f"{name} {self.dice.choice(['=', '<='] if is_float else ['=', '<=', '>'])} CAST({value} AS {kind})"
        yield f"{self.dice.choice(list(self.columns))} IS NULL"
        yield f"part = 1 AND id >= {self.dice.randrange(self.rows)}"


@pytest.mark.parametrize("seed", SEEDS)
def test_spark_reads_the_same_rows_before_and_after(spark, lakesweep, tmp_path, seed):
    lake, folder = LocalLake(tmp_path), tmp_path / "lake/t"
    if seed % 2:
        history, scope = History(spark, f"delta.`{folder}`", seed), {"paths": [str(folder)]}
        properties = {f"delta.{key}": value for key, value in DELTA.items()}
        history.create("delta", history.dice.choice([None, "part"]), properties)
    else:
        catalog = spark.attach(lake)
        spark.sql(f"CREATE NAMESPACE {catalog}.db")
        history, scope = History(spark, f"{catalog}.db.t", seed), {"tables": ["db.t"]}
        properties = {"format-version": history.dice.choice([2, 3]), "write.delete.mode": "merge-on-read"}
        history.create("iceberg", history.dice.choice([None, "part", "bucket(2, id)"]), properties)
    middle = [history.insert, history.delete, history.evolve, history.evolve]
    for step in (history.insert, *history.dice.sample(middle, len(middle)), history.insert):
        step()
    sources = [history.name, *(f"{history.name} WHERE {text}" for text in history.filters())]
    before = [as_text(spark, source) for source in sources]
    keys = ["id", *history.plain_columns()][-2:]
    order = history.dice.choice([{}, {"sort_by": keys}, {"zorder_by": keys}])
    lake.policy({**scope, "compact": order}, limits=NO_LIMIT)

    assert sweep(lakesweep)["rewrite"]["rewritten_files"] >= 3

    spark.forget_delta_logs()
    assert [as_text(spark, source) for source in sources] == before
