data "aws_caller_identity" "current" {}

data "aws_partition" "current" {}

data "aws_region" "current" {}

locals {
  account   = data.aws_caller_identity.current.account_id
  partition = data.aws_partition.current.partition
  region    = data.aws_region.current.region

  own_policy = var.policy_file == null ? null : yamldecode(file(var.policy_file))

  default_policy = yamlencode({
    version = 1
    catalog = merge({ type = "glue" }, { for key in ["ignore_databases"] : key => var.ignore_databases if length(var.ignore_databases) > 0 })
    state   = local.state_uri
    rules = [{
      name      = "default"
      tables    = [for database in var.databases : "${database}.*"]
      formats   = ["iceberg"]
      snapshots = { older_than = "5d", keep_last = 1 }
      orphans   = { older_than = "5d" }
    }]
  })

  policy      = var.policy_file == null ? local.default_policy : file(var.policy_file)
  policy_key  = var.state.create_bucket ? null : try(coalesce(var.state.kms_key_arn, var.write_kms_key_arn), null)
  uses_athena = contains(try([for rule in local.own_policy.rules : try(rule.engine, "native")], []), "athena")
  rewrites = anytrue([
    for rule in try(local.own_policy.rules[*], []) : try(rule.compact, null) != null || try(tobool(rule.retention.rows), false)
  ])
}

# The key changes with the text, so no warm function can go on with an older policy.
resource "aws_s3_object" "policy" {
  bucket       = var.state.create_bucket ? aws_s3_bucket.state[0].id : local.state_bucket
  key          = "${local.state_prefix}policies/${var.name}-${substr(sha256(local.policy), 0, 16)}.yaml"
  content      = local.policy
  content_type = "application/yaml"

  # For a bucket of the user's that demands these headers.
  server_side_encryption = local.policy_key == null ? null : "aws:kms"
  kms_key_id             = local.policy_key

  depends_on = [aws_lambda_invocation.check]

  lifecycle {
    create_before_destroy = true

    precondition {
      condition     = can(regex("^s3://[^/*?]+(/[^*?]*)?$", local.state_uri))
      error_message = "The state must be an s3:// URI: functions have no lasting disk."
    }

    precondition {
      condition     = var.state.uri == null || var.state.uri == local.state_uri
      error_message = "state.uri differs from the policy's state. Remove one of them."
    }

    precondition {
      condition     = local.state_prefix != "" || !contains(var.buckets, local.state_bucket)
      error_message = "State in a bucket of the lake needs a prefix of its own, or every function could write to the tables."
    }

    precondition {
      condition     = !contains(local.catalogs[*].service, "sqlite")
      error_message = "A deployed policy cannot use a sqlite catalog: functions have no lasting disk."
    }

    precondition {
      condition     = !anytrue(local.secrets[*].is_variable)
      error_message = "A deployed policy takes its secrets from Secrets Manager. Write {secret: NAME_OR_ARN} in place of {env: VARIABLE}."
    }

    precondition {
      condition     = length(var.databases) > 0 || length(local.glues) == 0 || length(try(flatten(local.own_policy.rules[*].paths), [])) > 0
      error_message = "Name the Glue databases that may be changed in databases."
    }
  }
}
