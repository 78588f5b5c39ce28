locals {
  functions = {
    list-tables            = { memory = var.function_memory, timeout = var.function_timeout }
    expire-snapshots       = { memory = var.function_memory, timeout = var.function_timeout }
    start-vacuum           = { memory = var.function_memory, timeout = var.function_timeout }
    poll-query             = { memory = 256, timeout = 25 }
    delete-aged-partitions = { memory = var.function_memory, timeout = var.function_timeout }
    rewrite-files          = { memory = var.rewrite_memory, timeout = var.function_timeout }
    archive-files          = { memory = var.function_memory, timeout = var.function_timeout }
    report-run             = { memory = var.function_memory, timeout = var.function_timeout }
    undo-run               = { memory = var.function_memory, timeout = var.function_timeout }
    audit-lake             = { memory = var.function_memory, timeout = var.function_timeout }
  }

  package_dir = coalesce(var.package_dir, "${path.module}/../dist")
  packages    = { for name in concat(keys(local.functions), ["check-policy"]) : name => "${local.package_dir}/${var.architecture}/${name}.zip" }
}

resource "aws_cloudwatch_log_group" "function" {
  for_each = local.functions

  name              = "/aws/lambda/${var.name}-${each.key}"
  retention_in_days = var.log_retention_days
  tags              = var.tags
}

resource "aws_lambda_function" "this" {
  for_each = local.functions

  function_name    = "${var.name}-${each.key}"
  role             = aws_iam_role.function[each.key].arn
  runtime          = "provided.al2023"
  handler          = "bootstrap"
  architectures    = [var.architecture]
  filename         = local.packages[each.key]
  source_code_hash = filebase64sha256(local.packages[each.key])
  memory_size      = each.value.memory
  timeout          = each.value.timeout
  tags             = var.tags

  # A sort that passes the memory limit spills here.
  ephemeral_storage {
    size = each.key == "rewrite-files" ? 10240 : 512
  }

  dynamic "vpc_config" {
    for_each = var.vpc[*]

    content {
      subnet_ids         = vpc_config.value.subnet_ids
      security_group_ids = vpc_config.value.security_group_ids
    }
  }

  environment {
    variables = merge(
      {
        LAKESWEEP_NAME      = var.name
        LAKESWEEP_POLICY    = "s3://${aws_s3_object.policy.bucket}/${aws_s3_object.policy.key}"
        LAKESWEEP_STATE     = local.state_uri
        LAKESWEEP_DRY_RUN   = tostring(var.dry_run)
        LAKESWEEP_WORKGROUP = local.workgroup
      },
      var.write_kms_key_arn == null ? {} : { LAKESWEEP_KMS_KEY = var.write_kms_key_arn },
      var.log_level == null ? {} : { RUST_LOG = var.log_level },
    )
  }

  depends_on = [aws_iam_role_policy.function, aws_iam_role_policy_attachment.function]
}
