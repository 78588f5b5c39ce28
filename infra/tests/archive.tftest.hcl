mock_provider "aws" {
  source = "./tests/mocks"
}

variables {
  databases      = ["analytics"]
  buckets        = ["lake", "theirs"]
  package_dir    = "tests/fixtures"
  policy_file    = "tests/fixtures/archive.yaml"
  lake_formation = {}
}

run "by_default_the_rules_are_only_an_output_and_nothing_can_be_tagged" {
  assert {
    condition = [
      for rule in output.lifecycle_rules :
      "${rule.Filter.Tag.Key}=${rule.Filter.Tag.Value} ${rule.Transitions[0].StorageClass} ${rule.Transitions[0].Days}"
    ] == ["lakesweep-tier=DEEP_ARCHIVE DEEP_ARCHIVE 0", "lakesweep-tier=STANDARD_IA STANDARD_IA 30"]
    error_message = "Each class of the policy needs one rule, at the least age that S3 permits."
  }

  assert {
    condition     = length(aws_s3_bucket_lifecycle_configuration.archive) == 0
    error_message = "No bucket's rules may be written unasked."
  }

  assert {
    condition     = length(regexall("Tagging|_delta_log|CreateTable|UpdateTable", aws_iam_role_policy.function["archive-files"].policy)) == 0
    error_message = "A dry run may not tag, commit or make a view."
  }

  assert {
    condition     = aws_lakeformation_permissions.database["archive-files analytics"].permissions == toset(["DESCRIBE"])
    error_message = "Lake Formation must not let a dry run make a view."
  }
}

run "a_live_run_tags_commits_to_delta_logs_and_writes_only_its_views" {
  variables {
    buckets = ["lake"]
    dry_run = false
  }

  assert {
    condition = toset(flatten([
      for statement in jsondecode(aws_iam_role_policy.function["archive-files"].policy).Statement : [
        for pair in setproduct(statement.Action, statement.Resource) : "${pair[0]} ${regex("[^:]*$", pair[1])}"
        if length(regexall(":(Get|List)|^logs:", pair[0])) == 0 && length(regexall(":(catalog|database/analytics)$", pair[1])) == 0
      ] if statement.Effect == "Allow"
      ])) == toset([
      "s3:PutObject lakesweep-111122223333-eu-west-1/lakesweep/*",
      "s3:PutObject lake/*/_delta_log/*",
      "s3:PutObjectTagging lake/*",
      "s3:DeleteObjectTagging lake/*",
      "glue:CreateTable table/*/active_*",
      "glue:UpdateTable table/*/active_*",
    ])
    error_message = "archive-files may change more, or less, than it needs to."
  }

  assert {
    condition     = [for name, grant in aws_lakeformation_permissions.database : name if contains(grant.permissions, "CREATE_TABLE")] == ["archive-files analytics"]
    error_message = "Only archive-files may make a view."
  }
}

run "rules_are_created_only_in_a_listed_bucket" {
  command = plan

  variables {
    buckets_without_lifecycle = ["lake"]
  }

  override_data {
    target = data.aws_cloudcontrolapi_resource.bucket
    values = { properties = "{\"LifecycleConfiguration\": {\"Rules\": [{\"Id\": \"lakesweep-GLACIER\"}]}}" }
  }

  assert {
    condition = {
      for bucket, configuration in aws_s3_bucket_lifecycle_configuration.archive : bucket => join(" ", configuration.rule[*].id)
    } == { lake = "lakesweep-DEEP_ARCHIVE lakesweep-STANDARD_IA" }
    error_message = "The listed bucket, and no other, must get the policy's rules in place of our earlier ones."
  }
}

run "a_rule_of_someone_else_stops_the_plan_even_when_ours_are_to_go" {
  command = plan

  variables {
    buckets_without_lifecycle = ["lake"]
    policy_file               = null
  }

  override_data {
    target = data.aws_cloudcontrolapi_resource.bucket
    values = { properties = "{\"LifecycleConfiguration\": {\"Rules\": [{\"Id\": \"lakesweep-GLACIER\"}, {\"Id\": \"logs\"}]}}" }
  }

  expect_failures = [data.aws_cloudcontrolapi_resource.bucket]
}

run "a_listed_bucket_must_belong_to_the_lake" {
  command = plan

  variables {
    buckets_without_lifecycle = ["elsewhere"]
  }

  expect_failures = [var.buckets_without_lifecycle]
}
