"""People are planted across formats, history, spellings and stray files. A certificate must then be true, by a search
that shares no code with the product, and everybody else's rows must be as they were."""

import gzip
import json
import os
import random
import unicodedata
from urllib.parse import quote

import pyarrow as pa
import pytest

from testbed import delta, traces
from testbed.aging import NO_HISTORY, NO_LIMIT, day
from testbed.erasing import certificates, erase
from testbed.tables import Delta, Iceberg

SEEDS = range(int(os.environ.get("LAKESWEEP_PROPERTY_SEEDS", 16)))
SPELLINGS = [str, str.upper, str.title, " {}  ".format, lambda text: unicodedata.normalize("NFD", text)]
COPIES = [
    lambda who: (f"{who.strip()}.txt", b"named for them"),
    lambda who: ("copy.parquet", delta.parquet(pa.table({"customer": [who]}))),
    lambda who: ("events.parquet", delta.parquet(pa.table({"body": [json.dumps({"to": who})]}))),
    lambda who: ("export.csv.gz", gzip.compress(f"7,{who}\n".encode())),
    lambda who: ("access.log", f"GET /?to={quote(who)}".encode()),
]


class Planting:
    """A person's address begins with a stem of its own, which no spelling, escape or cut-off bound changes."""

    def __init__(self, lake, seed):
        self.lake, self.random, self.ids = lake, random.Random(seed), iter(range(1000))
        self.stems = [f"q{self.random.getrandbits(40):010x}q" for _ in range(3)]
        self.people = [f"{stem}.zoë@example.com" for stem in self.stems]
        self.obstacles = []

    def somebody(self):
        return self.random.choice(SPELLINGS)(self.random.choice(self.people))

    def rows(self):
        names = (
            self.somebody() if self.random.random() < 0.4 else f"other{self.random.randrange(9)}@example.com"
            for _ in range(self.random.randint(1, 4))
        )
        return [(next(self.ids), day(self.random.randrange(2)), who) for who in names]

    def is_theirs(self, text):
        return any(stem in text.lower() for stem in self.stems)

    def table(self, name):
        choice, partition = self.random.choice, self.random.choice([None, "day"])
        if choice([True, False]):
            table = Iceberg(self.lake, partition=partition, name=name)
        else:
            table = Delta(self.lake, partition=partition, name=name)
        table.append(*self.rows())
        has_masks = False
        for step in self.random.choices(
            ["append", "append", "delete", "mask", "mark", "copy"], k=self.random.randint(2, 7)
        ):
            if step == "append":
                table.append(*self.rows())
            elif step == "delete" and not has_masks:
                table.delete(f"who = '{self.somebody()}' OR id = {choice([*table.ids(), -1])}")
            elif step == "mask" and not has_masks and table.ids():
                has_masks = True
                table.mask(choice(table.ids()))
            elif step == "mark":
                self.mark(table)
            elif step == "copy":
                self.copy(table.location, choice(["data", "_backup"]))
        return table

    def mark(self, table):
        if isinstance(table, Delta):
            table.checkpoint()
        elif head := table.table.refresh().current_snapshot():
            table.table.manage_snapshots().create_tag(head.snapshot_id, tag := f"tag{next(self.ids)}").commit()
            self.obstacles.append(lambda: table.table.refresh().manage_snapshots().remove_tag(tag).commit())

    def copy(self, location, folder):
        name, body = self.random.choice(COPIES)(self.somebody())
        uri = self.lake.put(f"{location}/{folder}/{next(self.ids)}/{name}", body)
        if folder == "_backup":
            self.obstacles.append(lambda: self.lake.delete(uri))

    def lines(self):
        return [json.dumps({"id": id, "who": who}) + "\n" for id, _, who in self.rows()]

    def holders(self):
        return traces.in_files(
            self.lake, *(spell(stem) for stem in self.stems for spell in (str, str.upper, str.title))
        )


@pytest.mark.parametrize("seed", SEEDS)
def test_a_certificate_means_that_nobody_is_left_and_nobody_else_was_taken(disk, lakesweep, seed):
    planting, folder = Planting(disk, seed), f"{disk.warehouse}/raw"
    tables = [planting.table(f"t{number}") for number in range(2)]
    lines = {f"{folder}/{number}.json": planting.lines() for number in range(2)}
    for uri, own in lines.items():
        disk.put(uri, "".join(own).encode())
    rules = [table.scope | NO_HISTORY for table in tables]
    disk.policy(*rules, {"paths": [folder], "retention": {"by": "modified", "delete_after": "1y"}}, limits=NO_LIMIT)
    others = [[row for row in table.rows() if not planting.is_theirs(row["who"])] for table in tables]
    assert planting.holders()

    outcome = erase(lakesweep, values=tuple(planting.random.choice(SPELLINGS)(who) for who in planting.people))

    assert (outcome.code == 0) == bool(certificates(disk)), outcome
    while not certificates(disk):
        assert planting.obstacles, outcome.stdout
        planting.obstacles.pop()()
        outcome = lakesweep("apply", "--yes", "--json")
    assert (planting.holders(), [table.rows() for table in tables]) == (set(), others)
    for uri, own in lines.items():
        assert disk.get(uri).decode() == "".join(line for line in own if not planting.is_theirs(line))
