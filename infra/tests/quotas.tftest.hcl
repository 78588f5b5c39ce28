mock_provider "aws" {
  source = "./tests/mocks"
}

override_data {
  target = data.aws_region.current
  values = { region = "ap-southeast-4" }
}

variables {
  name              = "a-name-of-thirty-two-characters0"
  databases         = [for n in range(200) : format("finance_and_controlling_raw_landing_zone_prod_%04d", n)]
  buckets           = [for n in range(50) : format("%060s-%02d", "lake", n)]
  read_only_buckets = [for n in range(50) : format("%060s-%02d", "other", n)]
  kms_key_arns      = [for n in range(8) : "arn:aws:kms:ap-southeast-4:111122223333:key/1234abcd-12ab-34cd-56ef-1234567890a${n}"]
  package_dir       = "tests/fixtures"
  policy_file       = "tests/fixtures/everything.yaml"
  dry_run           = false
  allow_erasure     = true
}

run "two_hundred_databases_and_fifty_buckets_are_within_every_quota" {
  assert {
    condition     = alltrue([for role in aws_iam_role_policy.function : length(role.policy) <= 10240])
    error_message = "A role's inline policies hold 10,240 characters."
  }

  assert {
    condition     = alltrue([for policy in aws_iam_policy.function : length(policy.policy) <= 6144 && length(policy.name) <= 128])
    error_message = "A managed policy holds 6,144 characters, and its name 128."
  }

  assert {
    condition     = max([for policies in { for own in aws_iam_role_policy_attachment.function : own.role => 1... } : length(policies)]...) <= 10
    error_message = "A role takes ten managed policies."
  }

  assert {
    condition = [
      for names in [concat(values(aws_iam_role.function)[*].name, [aws_iam_role.check.name, aws_iam_role.schedule.name, aws_iam_role.state_machine.name])] :
      [length(distinct(names)), max([for name in names : length(name)]...)]
    ] == [[13, 64]]
    error_message = "Each role needs a name of its own, of 64 characters at most."
  }

  assert {
    condition = alltrue([
      for name in concat(
        values(aws_lambda_function.this)[*].function_name,
        values(aws_cloudwatch_event_rule.run_ended)[*].name,
        [aws_cloudwatch_event_rule.query_ended.name, aws_scheduler_schedule.audit.name, aws_s3_bucket.state[0].bucket],
      ) : length(name) <= 63
    ])
    error_message = "The name of a function, rule, schedule or bucket is too long."
  }

  assert {
    condition     = alltrue([for function in aws_lambda_function.this : length(jsonencode(function.environment[0].variables)) <= 4096])
    error_message = "A function's environment holds 4 KB."
  }

  assert {
    condition = toset(flatten([
      for key, policy in aws_iam_policy.function : [
        for statement in jsondecode(policy.policy).Statement : [for arn in statement.Resource : regex("(?::::|table/)([^/]+)", arn)]
        if length(setintersection(statement.Action, ["glue:UpdateTable", "s3:DeleteObject"])) > 0
      ] if startswith(key, "expire-snapshots")
    ])) == setunion(var.databases, var.buckets)
    error_message = "The managed policies must grant on every database and bucket that is named, and on no other."
  }
}

run "the_most_that_stays_inline_fits" {
  variables {
    databases         = [for n in range(8) : format("%0100d", n)]
    buckets           = [for n in range(8) : format("%063d", n)]
    read_only_buckets = [for n in range(8) : format("%062dr", n)]
  }

  assert {
    condition     = length(aws_iam_policy.function) == 0 && alltrue([for role in aws_iam_role_policy.function : length(role.policy) <= 10240])
    error_message = "A role's inline policies hold 10,240 characters."
  }
}

run "more_than_a_role_can_hold_is_refused_by_name" {
  command = plan

  variables {
    databases = [for n in range(500) : "db${n}"]
  }

  expect_failures = [aws_iam_role_policy.function]
}
