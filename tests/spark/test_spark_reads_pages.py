"""Spark reads the pages that a compaction has kept or encoded, also where it skips by dictionaries and page bounds."""

import pytest

from awkward_rows import as_text
from testbed.aging import sweep
from testbed.lakes import LocalLake
from testbed.repetition import FILTERS, SCHEMA, rows
from testbed.tables import Iceberg

pytestmark = pytest.mark.spark


def test_both_of_sparks_readers_find_the_same_rows(spark, lakesweep, tmp_path):
    lake = LocalLake(tmp_path)
    catalog = spark.attach(lake)
    table = Iceberg(lake, SCHEMA)
    for first in range(0, 44_000, 11_000):
        table.write(rows(first, 11_000))
    flat = ", ".join(f"`{name}`" for name in SCHEMA.names[:-1])

    def answers(source):
        whole = [f"(SELECT SUM(HASH({columns})) AS hash FROM {source})" for columns in (flat, "*")]
        return [as_text(spark, query) for query in (*whole, *(f"{source} WHERE {text}" for text in FILTERS))]

    # Iceberg's own reader does not take the booleans of these files, which are in pages of version 2.
    before = answers(f"parquet.`{table.location}/data`")
    table.policy(compact={})

    sweep(lakesweep)

    assert all(before)
    assert answers(f"{catalog}.db.t") == before
    assert answers(f"parquet.`{table.files().pop()}`") == before
