mock_provider "aws" {
  source = "./tests/mocks"
}

variables {
  databases   = ["analytics"]
  buckets     = ["lake"]
  package_dir = "tests/fixtures"
}

run "the_smallest_use_is_a_dry_run_with_the_default_policy" {
  assert {
    condition     = alltrue([for function in aws_lambda_function.this : function.environment[0].variables.LAKESWEEP_DRY_RUN == "true"])
    error_message = "A new deployment must only report."
  }

  assert {
    condition = yamldecode(aws_s3_object.policy.content) == {
      version = 1
      catalog = { type = "glue" }
      state   = "s3://lakesweep-111122223333-eu-west-1/lakesweep"
      rules = [{
        name      = "default"
        tables    = ["analytics.*"]
        formats   = ["iceberg"]
        snapshots = { older_than = "5d", keep_last = 1 }
        orphans   = { older_than = "5d" }
      }]
    }
    error_message = "The default policy must keep five days and one snapshot."
  }

  assert {
    condition     = toset([for rule in aws_s3_bucket_lifecycle_configuration.state[0].rule : rule.filter[0].prefix]) == toset(["lakesweep/athena-results/", "lakesweep/schedules/", "lakesweep/waits/", "lakesweep/work/"])
    error_message = "The journal and the reports must never expire."
  }

  assert {
    condition     = length(regexall("logs:PutLogEvents|states:RedriveExecution", aws_iam_role_policy.state_machine.policy)) == 2
    error_message = "The machine must be able to log, and to redrive its children."
  }

  assert {
    condition     = strcontains(aws_scheduler_schedule.this.target[0].input, "<aws.scheduler.scheduled-time>")
    error_message = "Scheduler fills in only a placeholder that is not escaped."
  }

  assert {
    condition     = contains(aws_cloudwatch_metric_alarm.this["run-failed"].alarm_actions, aws_sns_topic.alarms.arn)
    error_message = "A failed run must reach the topic."
  }
}

run "settings_reach_the_definition_even_when_one_equals_the_default_of_another" {
  variables {
    function_timeout = 290
    poll_seconds     = 910
    max_concurrency  = 12
  }

  assert {
    condition = [
      for map in [jsondecode(aws_sfn_state_machine.this.definition).States["Sweep batches"]] :
      [map.MaxConcurrency, map.ItemProcessor.States["Vacuum"].TimeoutSeconds, map.ItemProcessor.States["Poll query"].TimeoutSeconds]
    ] == [[12, 300, 910]]
    error_message = "The concurrency or a time-out was not set."
  }
}

run "the_sequential_machine_starts_no_children_and_the_schedule_can_be_off" {
  variables {
    mode             = "sequential"
    function_timeout = 60
    schedule         = { enabled = false, timezone = "Asia/Tokyo", start_date = "2030-01-01T00:00:00Z" }
    ignore_databases = ["secret"]
  }

  assert {
    condition     = jsondecode(aws_sfn_state_machine.this.definition).States["Vacuum"].TimeoutSeconds == 70
    error_message = "The task must outlast the function by ten seconds."
  }

  assert {
    condition     = !strcontains(aws_iam_role_policy.state_machine.policy, "states:StartExecution")
    error_message = "Only a Distributed Map needs to start executions."
  }

  assert {
    condition = [
      for schedule in [aws_scheduler_schedule.this] : [schedule.state, schedule.schedule_expression_timezone, schedule.start_date]
    ] == [["DISABLED", "Asia/Tokyo", "2030-01-01T00:00:00Z"]]
    error_message = "The schedule's settings were not used."
  }

  assert {
    condition     = yamldecode(aws_s3_object.policy.content).catalog.ignore_databases == ["secret"]
    error_message = "The default policy must name the databases to leave out."
  }
}

run "the_policys_own_state_and_the_users_own_workgroup_are_used" {
  variables {
    policy_file      = "examples/complete/policy.yaml"
    state            = { create_bucket = false }
    athena_workgroup = { name = "theirs", results = "s3://results/athena/" }
  }

  assert {
    condition     = length(aws_s3_bucket.state) + length(aws_s3_bucket_lifecycle_configuration.state) + length(aws_athena_workgroup.this) == 0
    error_message = "What the user owns must be left alone."
  }

  assert {
    condition     = output.state_uri == "s3://example-ops/lakesweep" && startswith(output.policy_uri, "s3://example-ops/lakesweep/policies/")
    error_message = "The policy's state must be the deployment's."
  }

  assert {
    condition     = jsondecode(aws_cloudwatch_event_rule.query_ended.event_pattern).detail.workgroupName == ["theirs"]
    error_message = "The rule must listen to the user's workgroup."
  }
}
