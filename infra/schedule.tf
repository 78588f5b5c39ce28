resource "aws_sqs_queue" "undelivered" {
  name                      = "${var.name}-undelivered"
  message_retention_seconds = 14 * 24 * 3600
  sqs_managed_sse_enabled   = true
  tags                      = var.tags
}

resource "aws_iam_role" "schedule" {
  name                 = "${var.name}-${local.region}-schedule"
  assume_role_policy   = local.trust.scheduler
  permissions_boundary = var.permissions_boundary
  tags                 = var.tags
}

resource "aws_iam_role_policy" "schedule" {
  name = "lakesweep"
  role = aws_iam_role.schedule.id
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      { Effect = "Allow", Action = ["states:StartExecution"], Resource = [aws_sfn_state_machine.this.arn, aws_sfn_state_machine.audit.arn] },
      { Effect = "Allow", Action = ["sqs:SendMessage"], Resource = [aws_sqs_queue.undelivered.arn] },
    ]
  })
}

resource "aws_scheduler_schedule" "this" {
  name                         = var.name
  state                        = var.schedule.enabled ? "ENABLED" : "DISABLED"
  schedule_expression          = var.schedule.expression
  schedule_expression_timezone = var.schedule.timezone
  start_date                   = var.schedule.start_date
  end_date                     = var.schedule.end_date

  flexible_time_window {
    mode = "OFF"
  }

  target {
    arn      = aws_sfn_state_machine.this.arn
    role_arn = aws_iam_role.schedule.arn

    # Not jsonencode, which would escape the angle brackets and hide the placeholder from Scheduler.
    input = "{\"scheduled_time\": \"<aws.scheduler.scheduled-time>\"}"

    retry_policy {
      maximum_event_age_in_seconds = 3600
      maximum_retry_attempts       = 10
    }

    dead_letter_config {
      arn = aws_sqs_queue.undelivered.arn
    }
  }

  depends_on = [aws_iam_role_policy.schedule]
}

resource "aws_scheduler_schedule" "audit" {
  name                         = "${var.name}-audit"
  state                        = coalesce(var.audit_schedule.enabled, var.schedule.enabled) ? "ENABLED" : "DISABLED"
  schedule_expression          = var.audit_schedule.expression
  schedule_expression_timezone = var.schedule.timezone

  flexible_time_window {
    mode = "OFF"
  }

  target {
    arn      = aws_sfn_state_machine.audit.arn
    role_arn = aws_iam_role.schedule.arn
    input    = jsonencode({ for key in ["grace"] : key => var.audit_schedule.grace if var.audit_schedule.grace != null })

    retry_policy {
      maximum_event_age_in_seconds = 3600
      maximum_retry_attempts       = 10
    }

    dead_letter_config {
      arn = aws_sqs_queue.undelivered.arn
    }
  }

  depends_on = [aws_iam_role_policy.schedule]
}
