"""Follows docs/guide.md from its first step to its last, with the guide's own commands and files."""

import json
import os
import re
import shutil
import subprocess
from datetime import date, timedelta

import pyarrow as pa
import pytest

from testbed.deployment import Deployment
from testbed.iceberg import backdate
from testbed.paths import BINARIES, REPOSITORY, TOOLS
from testbed.terraform import Terraform

pytestmark = pytest.mark.terraform

ROWS = {1: 400, 2: 3, 3: 2, 4: 1}
ALL, RECENT = [1, 2, 3, 4], [2, 3, 4]


class Reader:
    """Saves each block that begins with a file's name, and types each shell block."""

    def __init__(self, aws, folder):
        self.folder, terraform = folder, Terraform(folder, aws.environment())
        (folder / "emulator.tf.json").write_text(json.dumps({"provider": {"aws": terraform.provider}}))
        path = os.pathsep.join([str(BINARIES), str(TOOLS / "bin"), os.environ["PATH"]])
        self.environment = terraform.environment | {"PATH": path, "TF_CLI_ARGS_apply": "-auto-approve -parallelism=40"}
        self.steps = re.split(r"^## \d\. ", (REPOSITORY / "docs/guide.md").read_text(), flags=re.MULTILINE)[1:]

    def type(self, commands):
        done = subprocess.run(
            ["bash", "-euxc", commands], cwd=self.folder, env=self.environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout

    def take_next_step(self):
        for language, text in re.findall(r"^```(\w+)\n(.*?)^```", self.steps.pop(0), flags=re.MULTILINE | re.DOTALL):
            if language == "sh":
                self.type(text)
            else:
                (self.folder / text.split()[1]).write_text(text)

    def note_last_run(self):
        self.environment["RUN"] = json.loads(self.type("lakesweep status --json"))["run"]


def test_each_step_of_the_guide_does_what_it_says(aws, within_roles, release, tmp_path):
    for bucket in ("example-lake", "example-ops"):
        aws.s3.create_bucket(bucket)
    aws.catalog.create_namespace("analytics")
    schema = pa.schema([("id", pa.int64()), ("event_date", pa.date32())])
    table = aws.catalog.create_table("analytics.events", schema, location="s3://example-lake/analytics/events")
    for id, days in ROWS.items():
        table.append(pa.table({"id": [id], "event_date": [date.today() - timedelta(days)]}, schema))
    backdate(table, timedelta(days=30))
    for archive in release.glob("*-terraform-x86_64.zip"):
        shutil.copy(archive, tmp_path)
    reader = Reader(aws, tmp_path)

    def after_next_step():
        reader.take_next_step()
        return sorted(table.refresh().scan().to_arrow()["id"].to_pylist())

    files = aws.s3.uris("s3://example-lake/")
    assert (after_next_step(), aws.s3.uris("s3://example-lake/")) == (ALL, files)
    assert after_next_step() == RECENT
    reader.note_last_run()
    assert after_next_step() == ALL
    assert after_next_step() == ALL
    assert after_next_step() == RECENT
    reader.note_last_run()
    assert after_next_step() == ALL
    assert (after_next_step(), reader.steps) == (ALL, [])

    output = json.loads(reader.type("terraform output -json lakesweep"))
    assert aws.client("scheduler").get_schedule(Name=output["schedule_name"])["State"] == "ENABLED"
    deployment = Deployment(aws, output["state_machine_arn"], output["state_uri"], output["schedule_name"])
    assert deployment.fire_schedule("2026-03-01T03:00:00Z").status == "SUCCEEDED"
    assert sorted(table.refresh().scan().to_arrow()["id"].to_pylist()) == RECENT
