mock_provider "aws" {
  source = "./tests/mocks"
}

variables {
  databases   = ["analytics"]
  buckets     = ["lake"]
  package_dir = "tests/fixtures"
}

run "a_dry_run_holds_no_right_to_change_the_lake" {
  variables {
    policy_file    = "examples/complete/policy.yaml"
    allow_erasure  = true
    lake_formation = { data_locations = ["arn:aws:s3:::lake"] }
  }

  assert {
    condition = toset(flatten([
      for role in aws_iam_role_policy.function : [
        for statement in jsondecode(role.policy).Statement : [
          for pair in setproduct(statement.Action, statement.Resource) : join(" ", pair)
          if length(regexall(":(Get|List|SendTask)|^logs:", pair[0])) == 0
        ] if statement.Effect == "Allow"
      ]
    ])) == toset(["s3:PutObject arn:aws:s3:::example-ops/lakesweep/*"])
    error_message = "A dry run may write to its state and nowhere else."
  }

  assert {
    condition     = toset(flatten([for grant in aws_lakeformation_permissions.tables : grant.permissions])) == toset(["DESCRIBE", "SELECT"]) && length(aws_lakeformation_permissions.location) == 0
    error_message = "Lake Formation must let a dry run read, and no more."
  }
}

run "writes_are_scoped_to_what_was_named" {
  variables {
    dry_run      = false
    kms_key_arns = ["arn:aws:kms:eu-west-1:111122223333:key/lake"]
  }

  assert {
    condition = toset(flatten([
      for statement in jsondecode(aws_iam_role_policy.function["expire-snapshots"].policy).Statement : statement.Resource
      if statement.Effect == "Allow" && length(setintersection(statement.Action, ["s3:DeleteObject", "glue:UpdateTable", "kms:GenerateDataKey"])) > 0
      ])) == toset([
      "arn:aws:s3:::lake/*",
      "arn:aws:glue:eu-west-1:111122223333:catalog",
      "arn:aws:glue:eu-west-1:111122223333:database/*",
      "arn:aws:glue:eu-west-1:111122223333:table/analytics/*",
      "arn:aws:kms:eu-west-1:111122223333:key/lake",
    ])
    error_message = "A write reaches beyond the named databases, buckets and keys."
  }

  assert {
    condition     = [for name, role in aws_iam_role_policy.function : name if strcontains(role.policy, "glue:UpdateTable")] == ["delete-aged-partitions", "expire-snapshots", "undo-run"]
    error_message = "With no Athena rule, only the native engine, retention and undo may commit."
  }

  assert {
    condition     = [for name, role in aws_iam_role_policy.function : name if strcontains(role.policy, "glue:BatchDeletePartition")] == ["delete-aged-partitions"]
    error_message = "Only retention may drop partitions."
  }

  assert {
    condition     = length(aws_lakeformation_permissions.tables) == 0
    error_message = "Lake Formation grants are made only when asked for."
  }
}

run "an_athena_rule_lets_start_vacuum_run_queries" {
  variables {
    dry_run          = false
    policy_file      = "examples/complete/policy.yaml"
    athena_workgroup = { name = "theirs", results = "s3://results/athena/" }
    lake_formation   = { other_databases = ["marketing"], data_locations = ["arn:aws:s3:::lake"] }
  }

  assert {
    condition     = [for name, role in aws_iam_role_policy.function : name if strcontains(role.policy, "athena:StartQueryExecution")] == ["start-vacuum"]
    error_message = "Only start-vacuum may start a query."
  }

  assert {
    condition     = strcontains(aws_iam_role_policy.function["start-vacuum"].policy, "arn:aws:s3:::results/athena/*")
    error_message = "Athena must be able to write its results."
  }

  assert {
    condition = [
      for name, grant in aws_lakeformation_permissions.tables : join(" ", grant.permissions) if endswith(name, "marketing") && !startswith(name, "list-tables")
    ] == [for _ in range(7) : "DESCRIBE SELECT"]
    error_message = "Each function that judges files must see the other databases' tables and partitions, and change none."
  }

  assert {
    condition     = length(aws_lakeformation_permissions.location) == 5
    error_message = "Both engines, retention, rewrites and undo need the registered location."
  }

  assert {
    condition     = [for grant in aws_lakeformation_permissions.default_database : "${one(grant.permissions)} ${grant.database[0].name}"] == ["DESCRIBE default"]
    error_message = "Athena must be able to describe the default database."
  }
}

run "a_read_only_bucket_is_read_and_never_changed" {
  variables {
    dry_run           = false
    allow_erasure     = true
    policy_file       = "examples/complete/policy.yaml"
    read_only_buckets = ["clones"]
  }

  assert {
    condition = toset(flatten([
      for role in aws_iam_role_policy.function : [
        for statement in jsondecode(role.policy).Statement : statement.Action if strcontains(join(" ", statement.Resource), ":::clones")
      ]
    ])) == toset(["s3:ListBucket", "s3:GetObject"])
    error_message = "A read-only bucket is listed and read, and no more."
  }
}
