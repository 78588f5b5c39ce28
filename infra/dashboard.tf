locals {
  charts = [
    { title = "Runs", stat = "Sum", metrics = ["Runs", "FailedRuns", "StoppedRuns"] },
    { title = "Tables in a run", stat = "Maximum", metrics = ["Tables", "FailedTables"] },
    { title = "Tables in an audit", stat = "Maximum", metrics = ["OverdueTables", "UnauditedTables", "UncoveredTables"] },
    { title = "Bytes", stat = "Sum", metrics = ["DeletedBytes", "DroppedBytes", "RewrittenBytes"] },
    { title = "Files deleted", stat = "Sum", metrics = ["DeletedFiles"] },
    { title = "Dollars: saved each month, and spent on runs", stat = "Sum", metrics = ["DollarsPerMonth", "RunCost"] },
  ]

  # The grid is 24 units wide.
  alarm_widget = {
    type   = "alarm"
    width  = 24
    height = 3
    properties = {
      title  = "Alarms"
      alarms = concat(values(aws_cloudwatch_metric_alarm.this)[*].arn, aws_cloudwatch_metric_alarm.run_missed[*].arn)
    }
  }

  chart_widgets = [
    for chart in local.charts : {
      type   = "metric"
      width  = 8
      height = 6
      properties = {
        title   = chart.title
        region  = local.region
        view    = "timeSeries"
        stat    = chart.stat
        period  = 86400
        metrics = [for metric in chart.metrics : [local.own_metric.namespace, metric, "Deployment", var.name]]
      }
    }
  ]
}

resource "aws_cloudwatch_dashboard" "this" {
  count = var.dashboard ? 1 : 0

  dashboard_name = "${var.name}-${local.region}"
  dashboard_body = jsonencode({
    start          = "-P30D"
    periodOverride = "inherit"
    widgets        = concat([local.alarm_widget], local.chart_widgets)
  })
}
