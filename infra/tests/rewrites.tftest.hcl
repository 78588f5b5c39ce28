mock_provider "aws" {
  source = "./tests/mocks"
}

variables {
  databases   = ["analytics"]
  buckets     = ["lake"]
  package_dir = "tests/fixtures"
  dry_run     = false
}

run "a_policy_that_rewrites_nothing_gives_no_right_to" {
  variables {
    policy_file = "tests/fixtures/whole_files.yaml"
  }

  assert {
    condition     = length(regexall("UpdateTable|Tagging", aws_iam_role_policy.function["rewrite-files"].policy)) == 0
    error_message = "rewrite-files has nothing to do, and so may change nothing."
  }

  assert {
    condition     = [for name, function in aws_lambda_function.this : "${name} ${function.memory_size}" if function.memory_size > 2048] == ["rewrite-files 3008"]
    error_message = "Only rewrite-files may be large."
  }
}

run "row_retention_commits_but_cannot_touch_a_version" {
  variables {
    policy_file = "tests/fixtures/rows.yaml"
  }

  assert {
    condition     = strcontains(aws_iam_role_policy.function["rewrite-files"].policy, "glue:UpdateTable")
    error_message = "Row retention must be able to commit."
  }

  assert {
    condition = flatten([
      for name, role in aws_iam_role_policy.function : [
        for statement in jsondecode(role.policy).Statement : formatlist("${name} %s", regexall("[A-Za-z]+ObjectVersion\\b", join(" ", statement.Action)))
        if statement.Effect == "Allow"
      ]
    ]) == ["undo-run GetObjectVersion"]
    error_message = "Without allow_erasure, no role may delete an old version, and only undo may read one."
  }
}

run "compaction_commits" {
  variables {
    policy_file    = "tests/fixtures/compact.yaml"
    rewrite_memory = 10240
  }

  assert {
    condition     = strcontains(aws_iam_role_policy.function["rewrite-files"].policy, "glue:UpdateTable")
    error_message = "An empty compact section is a section."
  }

  assert {
    condition     = aws_lambda_function.this["rewrite-files"].memory_size == 10240
    error_message = "rewrite_memory was not used."
  }
}

run "erasure_deletes_versions_of_the_lake_and_of_open_requests_alone" {
  variables {
    allow_erasure = true
  }

  assert {
    condition = flatten([
      for name, role in aws_iam_role_policy.function : [
        for statement in jsondecode(role.policy).Statement : formatlist("${name} %s", statement.Resource)
        if statement.Effect == "Allow" && contains(statement.Action, "s3:DeleteObjectVersion")
      ]
      ]) == [
      "report-run arn:aws:s3:::lakesweep-111122223333-eu-west-1/lakesweep/erasures/open/*",
      "rewrite-files arn:aws:s3:::lake/*",
    ]
    error_message = "The right to delete versions is too wide or too narrow."
  }

  assert {
    condition     = strcontains(aws_iam_role_policy.function["rewrite-files"].policy, "glue:UpdateTable")
    error_message = "Erasure rewrites tables whatever the policy says."
  }

  assert {
    condition     = !anytrue([for role in aws_iam_role_policy.function : length(regexall("Bypass|PutObjectRetention|PutObjectLegalHold", role.policy)) > 0])
    error_message = "No role may override Object Lock."
  }

  assert {
    condition = toset(flatten([
      for statement in jsondecode(aws_iam_role_policy.function["audit-lake"].policy).Statement : [
        for pair in setproduct(statement.Action, statement.Resource) : join(" ", pair)
        if length(regexall(":(Get|List)|^logs:", pair[0])) == 0
      ] if statement.Effect == "Allow"
    ])) == toset(["s3:PutObject arn:aws:s3:::lakesweep-111122223333-eu-west-1/lakesweep/*"])
    error_message = "The audit may write to its state and nowhere else, even when everything else is allowed."
  }
}
