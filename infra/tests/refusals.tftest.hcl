mock_provider "aws" {
  source = "./tests/mocks"
}

variables {
  databases   = ["analytics"]
  buckets     = ["lake"]
  package_dir = "tests/fixtures"
}

run "a_wildcard_is_no_database" {
  command = plan

  variables {
    databases = ["*"]
  }

  expect_failures = [var.databases]
}

run "a_uri_is_no_bucket" {
  command = plan

  variables {
    buckets = ["s3://lake"]
  }

  expect_failures = [var.buckets]
}

run "cron_needs_six_fields" {
  command = plan

  variables {
    schedule = { expression = "cron(0 3 * * *)" }
  }

  expect_failures = [var.schedule]
}

run "concurrency_is_never_unbounded" {
  command = plan

  variables {
    max_concurrency = 0
  }

  expect_failures = [var.max_concurrency]
}

run "state_cannot_be_a_local_folder" {
  command = plan

  variables {
    policy_file = "tests/fixtures/local_state.yaml"
  }

  expect_failures = [aws_s3_object.policy]
}

run "state_cannot_contradict_the_policy" {
  command = plan

  variables {
    policy_file = "examples/complete/policy.yaml"
    state       = { uri = "s3://elsewhere/state" }
  }

  expect_failures = [aws_s3_object.policy]
}

run "state_cannot_be_a_whole_bucket_of_the_lake" {
  command = plan

  variables {
    state = { uri = "s3://lake", create_bucket = false }
  }

  expect_failures = [aws_s3_object.policy]
}

run "the_module_never_takes_over_a_bucket_of_the_lake" {
  command = plan

  variables {
    state = { uri = "s3://lake/state" }
  }

  expect_failures = [aws_s3_bucket.state]
}

run "missing_zips_are_named" {
  command = plan

  variables {
    architecture = "arm64"
  }

  expect_failures = [aws_lambda_function.check]
}
