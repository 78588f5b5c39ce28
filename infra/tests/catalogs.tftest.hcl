mock_provider "aws" {
  source = "./tests/mocks"
}

variables {
  databases   = ["analytics"]
  buckets     = ["lake"]
  package_dir = "tests/fixtures"
  policy_file = "tests/fixtures/catalogs.yaml"
}

run "each_catalog_gets_its_rights_and_no_other" {
  variables {
    dry_run = false
  }

  assert {
    condition = alltrue([
      for action, resources in {
        "sts:AssumeRole"        = ["arn:aws:iam::444455556666:role/lakesweep"]
        "s3tables:PutTableData" = ["arn:aws:s3tables:eu-west-1:111122223333:bucket/lake/table/*"]
        "glue:GetTables"        = [for path in ["catalog", "database/*", "table/*/*"] : "arn:aws:glue:us-west-2:111122223333:${path}"]
        "secretsmanager:GetSecretValue" = [
          for name in ["lake/rest-??????", "db-AbCdEf", "db-AbCdEf-??????"] : "arn:aws:secretsmanager:eu-west-1:111122223333:secret:${name}"
        ]
      } :
      toset(resources) == toset(flatten([
        for statement in jsondecode(aws_iam_role_policy.function["expire-snapshots"].policy).Statement : statement.Resource
        if contains(statement.Action, action)
      ]))
    ])
    error_message = "A right is missing, or reaches further than the policy's catalogs."
  }

  assert {
    condition     = strcontains(aws_iam_role_policy.function["list-tables"].policy, "arn:aws:s3:::ops/rds.pem")
    error_message = "The certificates cannot be read."
  }

  assert {
    condition     = !can(regex("secretsmanager|sts:|ec2:", aws_iam_role_policy.function["poll-query"].policy))
    error_message = "A function that opens no catalog can reach one."
  }
}

run "a_dry_run_commits_nothing_to_s3_tables" {
  assert {
    condition     = !anytrue([for role in aws_iam_role_policy.function : can(regex("s3tables:(Put|Update)", role.policy))])
    error_message = "A dry role can change S3 Tables."
  }
}

run "the_functions_can_join_a_vpc" {
  variables {
    vpc = { subnet_ids = ["subnet-1"], security_group_ids = ["sg-1"] }
  }

  assert {
    condition = alltrue([
      for name, function in aws_lambda_function.this :
      one(function.vpc_config).subnet_ids == toset(["subnet-1"]) && strcontains(aws_iam_role_policy.function[name].policy, "ec2:CreateNetworkInterface")
    ])
    error_message = "A function is outside the VPC, or cannot join it."
  }
}

run "a_secret_cannot_come_from_the_environment" {
  command = plan

  variables {
    policy_file = "tests/fixtures/secret_in_a_variable.yaml"
  }

  expect_failures = [aws_s3_object.policy]
}

run "the_role_in_another_account_is_dry_and_trusts_only_whom_it_is_told" {
  module {
    source = "./modules/account-role"
  }

  variables {
    trusted_role_arns = ["arn:aws:iam::444455556666:role/sweeper"]
    external_id       = "lake"
    allow_erasure     = true
  }

  assert {
    condition     = !can(regex(":(Put|Delete|Update|Batch|Restore)", aws_iam_role_policy.this.policy))
    error_message = "A dry role can change the lake."
  }

  assert {
    condition = jsonencode(jsondecode(aws_iam_role.this.assume_role_policy).Statement) == jsonencode([{
      Effect    = "Allow"
      Action    = "sts:AssumeRole"
      Principal = { AWS = ["arn:aws:iam::444455556666:role/sweeper"] }
      Condition = { StringEquals = { "sts:ExternalId" = "lake" } }
    }])
    error_message = "The trust is wider than was asked."
  }
}
