"""A person is found however the request or the table spells them, and a doubt is left to the user."""

import html
import json
import unicodedata
from uuid import UUID

import pytest

from sweeps import untouched
from testbed import traces
from testbed.aging import NO_HISTORY, day
from testbed.erasing import ZED, certificates, erase, open_requests, people, progress
from testbed.lakes import plain
from testbed.tables import FORMATS, create

every_format = pytest.mark.parametrize("format", FORMATS)
ZOE, TOKEN = "zoë.brandt@example.com", str(UUID("f79c3e09-677c-4bbd-a479-3f349cb785e7"))


def holding(format, lake, *values):
    table = create(format, lake)
    table.append(*((id, day(0), who) for id, who in enumerate(values)))
    table.policy(**NO_HISTORY)
    return table


def decide(lakesweep, request, answer):
    return lakesweep("erase", "--request", request, "--near-matches", answer, "--yes", "--json")


@every_format
@pytest.mark.parametrize(
    ("asked", "stored"),
    [
        (ZOE.upper(), [ZOE, ZOE.title(), f" {ZOE}", ZOE.ljust(40), unicodedata.normalize("NFD", ZOE)]),
        (TOKEN, [TOKEN, TOKEN.upper()]),
        (unicodedata.normalize("NFD", "Renée Åberg"), ["Renée Åberg", "Renée Åberg   "]),
    ],
    ids=["address", "uuid", "name"],
)
def test_spellings_that_cannot_be_somebody_else_are_erased(disk, lakesweep, format, asked, stored):
    table = holding(format, disk, "bob", f"x{stored[0]}", *stored)
    assert progress(erase(lakesweep, values=(asked,)), "complete")["deleted_rows"] == len(stored)
    assert table.ids() == [0, 1]


@every_format
@pytest.mark.parametrize("answer", ["erase", "keep"])
@pytest.mark.parametrize(
    ("asked", "near"), [("user-4711", "USER-4711"), ("804217", "00804217"), ("804217.0", "804217")]
)
def test_a_value_that_is_only_nearly_equal_waits_for_the_users_word(disk, lakesweep, format, asked, near, answer):
    table = holding(format, disk, "user-47110", near, asked)

    outcome = erase(lakesweep, values=(asked,))

    assert "--near-matches" in progress(outcome, "blocked")["blockers"][0]
    assert (lakesweep("apply", "--yes").code, table.ids(), certificates(disk)) == (1, [0, 1], set())
    decided = decide(lakesweep, outcome.json["erasure"], answer)
    progress(decided, "complete")
    assert table.ids() == ([0] if answer == "erase" else [0, 1])
    assert json.loads(disk.get(plain(decided.json["certificate"])))["near_matches"] == answer


def test_identifiers_that_match_nothing_are_counted_and_their_lines_named(disk, lakesweep):
    people("iceberg", disk)
    outcome = erase(lakesweep, values=f"who\nnobody.here@example.com\n{ZED}\n\nnor.here@example.com\n".encode())
    certificate = json.loads(disk.get(plain(outcome.json["certificate"])))
    for counts in (progress(outcome, "complete"), certificate):
        assert (counts["identifiers_found"], counts["identifiers_not_found"]) == (1, 2)
    assert outcome.json["lines_not_found"] == [2, 5]


@pytest.mark.parametrize(
    "saved",
    [
        f'ticket,who,text\r\nT-1,{ZED},"Hello,\r\nplease forget me."\r\n',
        f"Erasure requests, March\n\nTicket;WHO\nT-1;{ZED}\n",
        f'ticket, who\n"T-1", "{ZED}"\n',
        f"Zed Forgotten <{ZED}>\n",
        f'="{ZED}"\n',
        f"mailto:{ZED}\n",
    ],
    ids=["line_break", "title", "space_before_quote", "display_name", "formula", "link"],
)
def test_what_programs_add_to_a_cell_is_read_past(disk, lakesweep, saved):
    table = people("iceberg", disk)
    progress(erase(lakesweep, values=saved.encode()), "complete")
    assert table.ids() == [1, 2, 4, 5, 6, 7]


@pytest.mark.parametrize(
    ("saved", "said"),
    [
        (f"who\n{ZED}\n1.23457E+11\n", "line 3 has a number that a spreadsheet has rounded"),
        (f'who\n"{ZED}, ada@example.com"\n', "line 2 has more than one address"),
        (f"ticket,who\nT-1,{ZED}\nT-2,N/A\n", "line 3 has a placeholder"),
        (f"ticket,who\nT-1,{ZED}\nT-2,\n", "line 3 has no value"),
        (f"WHO,subject,who\nbob,Erase me,{ZED}\n", "line 1 names `who` more than once"),
    ],
    ids=["rounded", "two_addresses", "placeholder", "empty", "two_headers"],
)
def test_a_cell_that_cannot_be_trusted_is_refused_by_its_line(disk, lakesweep, saved, said):
    people("iceberg", disk)
    with untouched(disk):
        outcome = erase(lakesweep, values=saved.encode())
    assert (outcome.code, said in outcome.stderr, open_requests(disk)) == (2, True, set()), outcome


def test_the_certificate_is_also_a_page_whose_names_stay_text(disk, lakesweep):
    table = people("delta", disk, name="<b>&co")

    outcome = erase(lakesweep)

    page = disk.get(plain(outcome.json["certificate_page"])).decode()
    facts = ("Certificate of erasure", outcome.json["erasure"], "2 identifiers", "2 rows removed", "does not cover")
    assert [fact for fact in facts if fact not in page] == []
    assert ("<b>&co" in html.unescape(page), table.name in page, traces.holds(page, ZED)) == (True, False, False)
