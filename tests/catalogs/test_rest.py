"""The REST protocol's traps: races, unclear answers, logins that lapse, and servers that misbehave."""

import ssl
import time

import pytest
from pyiceberg.table.update import RemoveSnapshotsUpdate

from testbed import traces
from testbed.aging import day, retention, sweep
from testbed.gateway import Server
from testbed.iceberg import SCHEMA, batch, churned_table, rows
from testbed.postgres import make_certificate
from testbed.rest import CLIENT_SECRET, VENDED_SECRET, Answer, failure
from testbed.tables import Iceberg
from testbed.wire import PRODUCT_KEY, HangUp, Reply

pytestmark = pytest.mark.rest

RULE = {"tables": ["*"], "snapshots": {"older_than": "5d"}, "orphans": {"older_than": "3d"}}


@pytest.fixture
def table(rest):
    """Its first two snapshots are due. The first has the rows 0 and 1, and the last 2 and 3."""
    rest.policy(RULE)
    return rest.age(churned_table(rest.catalog, "db.t"))


def answer(reply):
    def action(_):
        raise Answer(reply)

    return action


def assert_swept(rest, table, *ids):
    assert (rows(table), rest.files(table)) == (batch(*ids).to_pylist(), rest.reachable(table))


def tag_first(table):
    first = table.snapshots()[0].snapshot_id
    return lambda _: table.refresh().manage_snapshots().create_tag(first, "audit").commit()


def tagged_rows(table):
    return rows(table, table.refresh().snapshot_by_name("audit").snapshot_id)


def test_a_tag_that_is_made_just_as_its_snapshot_expires_loses_nothing(aws, rest, table, lakesweep):
    race = aws.faults.before("rest:Commit", tag_first(table))
    report = sweep(lakesweep)
    assert (race.hits, report["expired_snapshots"], tagged_rows(table)) == (1, 1, batch(0, 1).to_pylist())
    assert "`audit`" in report["notes"][0]
    assert_swept(rest, table, 2, 3)


def test_the_next_run_puts_that_tag_back_if_this_one_is_killed(aws, rest, table, lakesweep):
    aws.faults.before("rest:Commit", tag_first(table))
    gate = aws.faults.block("rest:Commit", "after")
    rest.policy(RULE, state=str(rest.folder / "state"))
    process = lakesweep.spawn("apply", "--yes")
    gate.wait()
    process.kill(), process.wait(), gate.drop()
    assert table.refresh().snapshot_by_name("audit") is None

    sweep(lakesweep)

    assert tagged_rows(table) == batch(0, 1).to_pylist()


def test_a_run_with_nothing_due_puts_back_a_tag_that_a_late_expiry_has_dropped(aws, rest, table, lakesweep):
    first, due = table.snapshots()[0].snapshot_id, [snapshot.snapshot_id for snapshot in table.snapshots()[:2]]
    aws.faults.deny("rest:Commit", times=1)
    rest.policy({"tables": ["*"], "snapshots": {"older_than": "5d"}})
    sweep(lakesweep, status="failed")
    # This run finds that the other's files are needed after all, and closes its journal.
    rest.policy({"tables": ["*"], "snapshots": {"older_than": "500d"}})
    sweep(lakesweep, status="unchanged")
    table.refresh().manage_snapshots().create_tag(first, "audit").commit()
    table.catalog.commit_table(table, (), (RemoveSnapshotsUpdate(snapshot_ids=due),))
    assert table.refresh().snapshot_by_name("audit") is None

    sweep(lakesweep)

    assert tagged_rows(table) == batch(0, 1).to_pylist()


@pytest.mark.parametrize("trouble", ["lost reply", "lost request", "500 after", "409 after", "409 before", "429"])
def test_a_commit_lands_exactly_once_whatever_is_said_of_it(aws, rest, lakesweep, trouble):
    table = Iceberg(rest)
    table.append((1, day(-1))), table.append((2, day(1)))
    table.policy(**retention(column="day"))
    conflict = answer(failure(409, "CommitFailedException"))
    fault = {
        "lost reply": lambda: aws.faults.lose_reply("rest:Commit"),
        "lost request": lambda: aws.faults.lose_request("rest:Commit"),
        "500 after": lambda: aws.faults.after("rest:Commit", answer(failure(500, "CommitStateUnknownException"))),
        "409 after": lambda: aws.faults.after("rest:Commit", conflict),
        "409 before": lambda: aws.faults.before("rest:Commit", conflict),
        "429": lambda: aws.faults.fail("rest:Commit", "TooManyRequests", 429, times=2),
    }[trouble]()

    report = sweep(lakesweep)

    assert (fault.hits > 0, report["dropped_files"], table.ids(), table.commits()) == (True, 1, [2], 3)


def test_a_writer_that_comes_first_gets_a_409_for_us_and_keeps_its_rows(aws, rest, table, lakesweep):
    aws.faults.before("rest:Commit", lambda _: table.refresh().append(batch(4)))
    sweep(lakesweep)
    assert [request.status for request in rest.gateway.requests("rest:Commit")] == [409, 200]
    assert_swept(rest, table, 2, 3, 4)


@pytest.mark.parametrize("reply", [failure(503, "ServiceUnavailable"), Reply.of_json({})], ids=["503", "false yes"])
def test_a_commit_with_no_clear_answer_deletes_nothing(aws, rest, table, lakesweep, reply):
    aws.faults.before("rest:Commit", answer(reply), times=None)
    before = rest.files(table)
    assert "unknown whether the commit landed" in sweep(lakesweep, status="failed")["reason"]
    assert rest.files(table) == before


def test_nested_namespaces_and_many_pages(rest, lakesweep):
    names = [f"db.t{number}" for number in range(7)] + ["db.deep.er.a b", "db.deep.ü+&?"]
    for namespace in ("a", "b", "c", "db", "db.deep", "db.deep.er"):
        rest.catalog.create_namespace(namespace)
    for name in names:
        rest.stray(rest.catalog.create_table(name, SCHEMA, f"{rest.warehouse}/{names.index(name)}"))
    rest.policy(RULE | {"tables": ["db.*"]})

    outcome = lakesweep("apply", "--yes", "--json")

    assert {name: own["deleted_files"] for name, own in outcome.tables.items()} == dict.fromkeys(names, 1), outcome
    assert len(rest.gateway.requests("rest:ListTables", "/namespaces/db/")) >= 4


def test_a_token_that_lapses_during_a_run_is_renewed(aws, rest, table, lakesweep):
    aws.faults.before("rest:Commit", lambda _: rest.gateway.tokens.clear())
    sweep(lakesweep)
    assert [request.status for request in rest.gateway.requests("rest:Commit")] == [401, 200]
    assert len(rest.gateway.issued) == 2
    assert_swept(rest, table, 2, 3)


def test_vended_keys_alone_reach_the_files_and_are_renewed(aws, rest, table, lakesweep):
    rest.gateway.key_seconds = 3
    aws.faults.deny("s3:*", match=lambda request: request.bucket == "lake" and request.caller == PRODUCT_KEY)
    aws.faults.before("rest:Commit", lambda _: time.sleep(3.1))

    sweep(lakesweep)

    first, deleter = aws.requests("s3:GetObject", "s3://lake")[0], aws.requests("s3:DeleteObjects", "s3://lake")[0]
    assert rest.gateway.keys[first.caller] < rest.gateway.keys[deleter.caller]
    assert_swept(rest, table, 2, 3)


@pytest.mark.parametrize("login", [{"sigv4": "execute-api"}, {"token": {"env": "TOKEN"}}], ids=["sigv4", "token"])
def test_other_logins(rest, table, lakesweep, login):
    rest.gateway.tokens.add("fixed")
    rest.policy(RULE, catalog=rest.catalog_keys | {"oauth2": None} | login)
    assert lakesweep("apply", "--yes", env={"TOKEN": "fixed"}).code == 0
    assert_swept(rest, table, 2, 3)


def test_https_is_verified(rest, table, lakesweep, tmp_path):
    certificate, key = make_certificate(tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    server = Server(rest.gateway.server.handler, context)
    keys = rest.catalog_keys | {"uri": f"https://{server.address}"}
    try:
        rest.policy(RULE, catalog=keys)
        assert "certificate" in lakesweep("plan", "--json").json["error"]
        rest.policy(RULE, catalog=keys | {"ca_file": certificate.name})
        sweep(lakesweep)
    finally:
        server.stop()


@pytest.mark.parametrize("trouble", [None, "wrong secret", "refused token"])
def test_no_secret_shows_anywhere_even_with_every_log_on(aws, rest, table, lakesweep, trouble):
    rest.gateway.key_seconds = 3600
    login = {"client_id": "lakesweep", "client_secret": {"env": "SECRET"}}
    if trouble == "wrong secret":
        rest.policy(RULE, catalog=rest.catalog_keys | {"oauth2": login})
    if trouble == "refused token":
        aws.faults.before("rest:Commit", lambda _: rest.gateway.tokens.clear(), times=None)

    outcome = lakesweep("apply", "--yes", env={"RUST_LOG": "trace", "SECRET": "not it+/="})

    secrets = [CLIENT_SECRET, VENDED_SECRET, "not it", "not+it", *rest.gateway.issued]
    assert outcome.code == bool(trouble), outcome.stdout
    assert [line for line in (outcome.stdout + outcome.stderr).splitlines() if traces.holds([line], *secrets)] == []
    assert traces.in_files(rest, *secrets) == set()


@pytest.mark.parametrize("operation", ["rest:Token", "rest:LoadTable"])
def test_a_redirect_is_not_followed(aws, rest, table, lakesweep, operation):
    heard = []
    elsewhere = Server(lambda request: heard.append(request) or Reply.of_json({}))
    aws.faults.before(operation, answer(Reply(307, {"Location": f"http://{elsewhere.address}/"}, b"")), times=None)
    outcome = lakesweep("apply", "--yes", "--json")
    elsewhere.stop()
    assert (outcome.code, heard, "redirect" in outcome.json["error"]) == (1, [], True), outcome.stdout


def hang(_):
    time.sleep(1.5)
    raise HangUp


@pytest.mark.parametrize(
    ("operation", "action", "cause"),
    [
        ("rest:ListTables", answer(Reply(200, {}, b"<html>")), "not JSON"),
        ("rest:ListTables", answer(Reply.of_json({})), "not what Iceberg's REST protocol asks for"),
        ("rest:ListTables", answer(Reply.of_json({"identifiers": [], "next-page-token": "a"})), "never end"),
        ("rest:LoadTable", answer(Reply(404, {}, b"a proxy's page")), "404"),
        ("rest:Config", hang, "no answer within 1 s"),
    ],
    ids=["html", "other json", "endless pages", "proxy", "slow"],
)
def test_a_catalog_that_is_slow_or_talks_nonsense_fails_the_run(aws, rest, table, lakesweep, operation, action, cause):
    rest.policy(RULE, catalog=rest.catalog_keys | {"timeout": "1s"})
    aws.faults.before(operation, action, times=None)
    before = rest.files()
    outcome = lakesweep("apply", "--yes", "--json")
    assert (outcome.code, cause in outcome.json["error"], rest.files()) == (1, True, before), outcome.stdout
