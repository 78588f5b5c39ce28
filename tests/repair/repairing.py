"""Harm to a file, and the command that repairs it."""

HARMS = ("missing", "cut")


def harm(lake, uri, how="missing"):
    if how == "missing":
        lake.delete(uri)
    else:
        body = lake.get(uri)
        lake.put(uri, body[: len(body) * 2 // 3])
    return uri


def repair(lakesweep, *flags, status="ok"):
    """Checks the exit code and the status of the only table, and answers with its `repair` and its `reason`."""
    outcome = lakesweep("repair", "--tables", "*", "--json", *(flags if "--dry-run" in flags else ("--yes", *flags)))
    assert [table["status"] for table in outcome.json["tables"]] == [status], outcome
    assert outcome.code == int(status in ("refused", "failed")), outcome
    (table,) = outcome.json["tables"]
    return table.get("repair", {}) | {"reason": table.get("reason"), "run": outcome.json["run"]}


def remedies(report):
    return sorted((damage["kind"], damage["remedy"]) for damage in report["damage"])


def contents(lake):
    return {uri: lake.get(uri) for uri in lake.files()}
