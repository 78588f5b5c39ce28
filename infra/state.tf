locals {
  state_uri = coalesce(
    try(local.own_policy.state, null),
    var.state.uri,
    "s3://${var.name}-${local.account}-${local.region}/lakesweep",
  )
  state_parts  = compact(split("/", trimprefix(local.state_uri, "s3://")))
  state_bucket = local.state_parts[0]
  state_prefix = join("", formatlist("%s/", slice(local.state_parts, 1, length(local.state_parts))))

  # Athena's results, schedule claims, task tokens and scratch files are of no use after their run. The journal and the
  # reports never expire.
  passing_folders = ["athena-results", "schedules", "waits", "work"]
  passing_days    = 30
}

resource "aws_s3_bucket" "state" {
  count = var.state.create_bucket ? 1 : 0

  bucket = local.state_bucket
  tags   = var.tags

  lifecycle {
    precondition {
      condition     = !contains(var.buckets, local.state_bucket)
      error_message = "The state lies in a bucket of the lake. Set state = { create_bucket = false }."
    }
  }
}

resource "aws_s3_bucket_public_access_block" "state" {
  count = length(aws_s3_bucket.state)

  bucket                  = aws_s3_bucket.state[0].id
  block_public_acls       = true
  block_public_policy     = true
  ignore_public_acls      = true
  restrict_public_buckets = true
}

resource "aws_s3_bucket_server_side_encryption_configuration" "state" {
  count = length(aws_s3_bucket.state)

  bucket = aws_s3_bucket.state[0].id

  rule {
    bucket_key_enabled = var.state.kms_key_arn != null

    apply_server_side_encryption_by_default {
      sse_algorithm     = var.state.kms_key_arn == null ? "AES256" : "aws:kms"
      kms_master_key_id = var.state.kms_key_arn
    }
  }
}

resource "aws_s3_bucket_lifecycle_configuration" "state" {
  count = length(aws_s3_bucket.state)

  bucket = aws_s3_bucket.state[0].id

  dynamic "rule" {
    for_each = toset(local.passing_folders)

    content {
      id     = rule.value
      status = "Enabled"

      filter {
        prefix = "${local.state_prefix}${rule.value}/"
      }

      expiration {
        days = local.passing_days
      }
    }
  }
}
