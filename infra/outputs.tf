output "state_machine_arn" {
  description = "For `lakesweep start --state-machine`."
  value       = aws_sfn_state_machine.this.arn
}

output "state_uri" {
  description = "For `lakesweep status --state`."
  value       = local.state_uri
}

output "policy_uri" {
  description = "The policy that the functions read."
  value       = "s3://${aws_s3_object.policy.bucket}/${aws_s3_object.policy.key}"
}

output "policy_warnings" {
  description = "What `lakesweep check` warns of."
  value       = try(jsondecode(aws_lambda_invocation.check.result).warnings, [])
}

output "role_arns" {
  description = "The role of each function, for bucket and key policies."
  value       = { for name, role in aws_iam_role.function : name => role.arn }
}

output "lifecycle_rules" {
  description = "The rules that every bucket with archived tables needs, in the shape of S3's API."
  value       = local.lifecycle_rules
}

output "state_lifecycle_rules" {
  description = "The rules that a state bucket of your own needs, in the shape of S3's API."
  value = [
    for folder in local.passing_folders :
    { ID = "${var.name}-${folder}", Status = "Enabled", Filter = { Prefix = "${local.state_prefix}${folder}/" }, Expiration = { Days = local.passing_days } }
  ]
}

output "schedule_name" {
  description = "The EventBridge Scheduler schedule."
  value       = aws_scheduler_schedule.this.name
}

output "workgroup" {
  description = "The Athena workgroup that statements run in."
  value       = local.workgroup
}

output "alarm_topic_arn" {
  description = "The SNS topic that hears of every alarm."
  value       = aws_sns_topic.alarms.arn
}

output "summary_topic_arn" {
  description = "The SNS topic that gets the summary of every run."
  value       = aws_sns_topic.summaries.arn
}

output "audit_schedule_name" {
  description = "The EventBridge Scheduler schedule of audits."
  value       = aws_scheduler_schedule.audit.name
}

output "dashboard_name" {
  description = "The CloudWatch dashboard, or null."
  value       = one(aws_cloudwatch_dashboard.this[*].dashboard_name)
}
