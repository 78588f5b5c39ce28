locals {
  # The functions print these metrics in CloudWatch's embedded format.
  own_metric = { namespace = "Lakesweep", dimensions = { Deployment = var.name } }
  status     = "`lakesweep status --state ${local.state_uri}`"

  fires_daily = can(regex(
    "^(cron\\(\\S+ \\S+ (\\* \\* \\?|\\? \\* \\*) \\*\\)|rate\\((1 day|(1?[0-9]|2[0-4]) hours?|[0-9]{1,3} minutes?)s?\\))$",
    var.schedule.expression,
  ))
  missed_run_hours = coalesce(var.missed_run_hours, var.schedule.enabled && local.fires_daily ? 26 : 0)

  # An alarm on an event clears by itself. One on a finding holds until the next run or audit.
  on_event   = { statistic = "Sum", missing = "notBreaching" }
  on_finding = { statistic = "Maximum", missing = "ignore" }

  alarms = {
    run-failed = merge(local.on_event, {
      description = "A run failed. ${local.status} shows which tables, and why."
      namespace   = "AWS/States"
      metric      = "ExecutionsFailed"
      dimensions  = { StateMachineArn = aws_sfn_state_machine.this.arn }
    })
    run-not-started = merge(local.on_event, {
      description = "A schedule could not start a run or an audit. The queue ${aws_sqs_queue.undelivered.name} holds the reason."
      namespace   = "AWS/SQS"
      metric      = "ApproximateNumberOfMessagesVisible"
      dimensions  = { QueueName = aws_sqs_queue.undelivered.name }
    })
    tables-failed = merge(local.on_event, local.own_metric, {
      description = "A run failed or refused some tables. ${local.status} shows which, and why."
      metric      = "FailedTables"
    })
    stop-switch-on = merge(local.on_finding, local.own_metric, {
      description = "The last run did nothing, because the stop switch is on. `lakesweep resume --state ${local.state_uri}` turns it off."
      metric      = "StoppedRuns"
    })
    data-overdue = merge(local.on_finding, local.own_metric, {
      description = "Data is still stored after the policy's date. `lakesweep audit` shows where, and what pins it."
      metric      = "OverdueTables"
    })
    tables-unaudited = merge(local.on_finding, local.own_metric, {
      description = "The audit could not judge some tables. `lakesweep audit` shows which, and why."
      metric      = "UnauditedTables"
    })
    audit-failed = merge(local.on_event, {
      description = "The audit ended without a result. See the log group ${aws_cloudwatch_log_group.function["audit-lake"].name}."
      namespace   = "AWS/States"
      metric      = "ExecutionsFailed"
      dimensions  = { StateMachineArn = aws_sfn_state_machine.audit.arn }
    })
  }

  alarm_actions = concat([aws_sns_topic.alarms.arn], var.alarm_topic_arns)
}

resource "aws_sns_topic" "alarms" {
  name = "${var.name}-alarms"
  tags = var.tags
}

resource "aws_sns_topic_subscription" "email" {
  for_each = var.alarm_emails

  topic_arn = aws_sns_topic.alarms.arn
  protocol  = "email"
  endpoint  = each.value
}

resource "aws_cloudwatch_metric_alarm" "this" {
  for_each = local.alarms

  alarm_name          = "${var.name}-${each.key}"
  alarm_description   = each.value.description
  namespace           = each.value.namespace
  metric_name         = each.value.metric
  dimensions          = each.value.dimensions
  statistic           = each.value.statistic
  period              = 300
  evaluation_periods  = 1
  comparison_operator = "GreaterThanThreshold"
  threshold           = 0
  treat_missing_data  = each.value.missing
  alarm_actions       = local.alarm_actions
  tags                = var.tags
}

# A run that never starts, or never ends, reports nothing: here silence is the fault.
resource "aws_cloudwatch_metric_alarm" "run_missed" {
  count = local.missed_run_hours > 0 ? 1 : 0

  alarm_name          = "${var.name}-run-missed"
  alarm_description   = "No run has finished for ${local.missed_run_hours} hours. ${local.status} shows the last one."
  namespace           = local.own_metric.namespace
  metric_name         = "Runs"
  dimensions          = local.own_metric.dimensions
  statistic           = "Sum"
  period              = 3600
  evaluation_periods  = local.missed_run_hours
  comparison_operator = "LessThanThreshold"
  threshold           = 1
  treat_missing_data  = "breaching"
  alarm_actions       = local.alarm_actions
  tags                = var.tags
}
