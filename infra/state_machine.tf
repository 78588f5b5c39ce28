locals {
  states = "arn:${local.partition}:states:${local.region}:${local.account}"

  template = templatefile(
    "${path.module}/../statemachines/${var.mode}.asl.json",
    { for name, function in aws_lambda_function.this : "${replace(name, "-", "_")}_arn" => function.arn },
  )

  # The definitions hold plain numbers so that they stay valid for linters and editors. Each replacement drops the
  # space after the colon, and so cannot be matched by the next.
  with_vacuum_timeout = replace(local.template, "\"TimeoutSeconds\": 910,", "\"TimeoutSeconds\":${var.function_timeout + 10},")
  with_poll_timeout   = replace(local.with_vacuum_timeout, "\"TimeoutSeconds\": 300,", "\"TimeoutSeconds\":${var.poll_seconds},")
  with_concurrency    = replace(local.with_poll_timeout, "\"MaxConcurrency\": 5,", "\"MaxConcurrency\":${var.max_concurrency},")
  definition          = replace(local.with_concurrency, "arn:aws:states:::", "arn:${local.partition}:states:::")

  run_children = var.mode == "sequential" ? [] : [
    { Effect = "Allow", Action = ["states:StartExecution"], Resource = ["${local.states}:stateMachine:${var.name}"] },
    {
      Effect   = "Allow"
      Action   = ["states:DescribeExecution", "states:RedriveExecution", "states:StopExecution"]
      Resource = ["${local.states}:execution:${var.name}:*", "${local.states}:execution:${var.name}/*"]
    },
    { Effect = "Allow", Action = ["s3:GetObject"], Resource = ["${local.state_objects}work/*"] },
    { Effect = "Allow", Action = ["kms:Decrypt"], Resource = local.state_keys },
  ]

  run_machine = [
    {
      Effect   = "Allow"
      Action   = ["lambda:InvokeFunction"]
      Resource = [for function in aws_lambda_function.this : function.arn]
    },
    # Log delivery takes no resource.
    {
      Effect = "Allow"
      Action = [
        "logs:CreateLogDelivery", "logs:CreateLogStream", "logs:DeleteLogDelivery", "logs:DescribeLogGroups", "logs:DescribeResourcePolicies",
        "logs:GetLogDelivery", "logs:ListLogDeliveries", "logs:PutLogEvents", "logs:PutResourcePolicy",
        "logs:UpdateLogDelivery",
      ]
      Resource = ["*"]
    },
  ]
}

resource "aws_cloudwatch_log_group" "state_machine" {
  name              = "/aws/vendedlogs/states/${var.name}"
  retention_in_days = var.log_retention_days
  tags              = var.tags
}

resource "aws_iam_role" "state_machine" {
  name                 = "${var.name}-${local.region}-state-machine"
  assume_role_policy   = local.trust.states
  permissions_boundary = var.permissions_boundary
  tags                 = var.tags
}

resource "aws_iam_role_policy" "state_machine" {
  name = "lakesweep"
  role = aws_iam_role.state_machine.id
  policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [for statement in concat(local.run_machine, local.run_children) : statement if length(statement.Resource) > 0]
  })
}

resource "aws_sfn_state_machine" "this" {
  name       = var.name
  role_arn   = aws_iam_role.state_machine.arn
  definition = local.definition
  tags       = var.tags

  logging_configuration {
    log_destination = "${aws_cloudwatch_log_group.state_machine.arn}:*"
    level           = "FATAL"
  }

  depends_on = [aws_iam_role_policy.state_machine]
}

resource "aws_sfn_state_machine" "audit" {
  name     = "${var.name}-audit"
  role_arn = aws_iam_role.state_machine.arn
  tags     = var.tags

  definition = replace(
    templatefile("${path.module}/../statemachines/audit.asl.json", { audit_lake_arn = aws_lambda_function.this["audit-lake"].arn }),
    "arn:aws:states:::", "arn:${local.partition}:states:::",
  )

  logging_configuration {
    log_destination = "${aws_cloudwatch_log_group.state_machine.arn}:*"
    level           = "FATAL"
  }

  depends_on = [aws_iam_role_policy.state_machine]
}
