# The role that a deployment in another account assumes for this account's catalog and files.

data "aws_caller_identity" "current" {}
data "aws_partition" "current" {}
data "aws_region" "current" {}

locals {
  s3   = "arn:${data.aws_partition.current.partition}:s3:::"
  glue = "arn:${data.aws_partition.current.partition}:glue:${data.aws_region.current.region}:${data.aws_caller_identity.current.account_id}"

  above_tables = length(var.databases) == 0 ? [] : ["${local.glue}:catalog", "${local.glue}:database/*"]
  all_tables   = length(var.databases) == 0 ? [] : concat(local.above_tables, ["${local.glue}:table/*/*"])
  buckets      = [for name in var.buckets : "${local.s3}${name}"]
  objects      = [for name in var.buckets : "${local.s3}${name}/*"]
  s3_tables    = [for arn in var.table_bucket_arns : "${arn}/table/*"]

  read = [
    { on = local.all_tables, may = ["glue:GetDatabases", "glue:GetTables", "glue:GetTable", "glue:GetPartitions", "glue:GetTableOptimizer"] },
    {
      on = local.buckets
      may = [
        "s3:ListBucket", "s3:ListBucketVersions", "s3:GetBucketVersioning", "s3:GetLifecycleConfiguration",
        "s3:GetEncryptionConfiguration", "s3:GetReplicationConfiguration",
      ]
    },
    {
      on = local.objects
      may = [
        "s3:GetObject", "s3:GetObjectTagging", "s3:GetObjectVersion", "s3:GetObjectVersionTagging",
        "s3:GetObjectRetention", "s3:GetObjectLegalHold",
      ]
    },
    { on = flatten([for name in var.read_only_buckets : ["${local.s3}${name}", "${local.s3}${name}/*"]]), may = ["s3:ListBucket", "s3:GetObject"] },
    { on = var.table_bucket_arns, may = ["s3tables:ListNamespaces", "s3tables:ListTables", "s3tables:GetTableBucketMaintenanceConfiguration"] },
    { on = local.s3_tables, may = ["s3tables:GetTableMetadataLocation", "s3tables:GetTableData", "s3tables:GetTableMaintenanceConfiguration"] },
    { on = var.kms_key_arns, may = ["kms:Decrypt"] },
  ]

  change = [
    {
      on  = concat(local.above_tables, [for name in var.databases : "${local.glue}:table/${name}/*"])
      may = ["glue:UpdateTable", "glue:BatchDeletePartition", "glue:BatchCreatePartition"]
    },
    { on = local.objects, may = ["s3:PutObject", "s3:AbortMultipartUpload", "s3:DeleteObject", "s3:PutObjectTagging", "s3:DeleteObjectTagging"] },
    { on = var.allow_erasure ? local.objects : [], may = ["s3:DeleteObjectVersion", "s3:RestoreObject"] },
    { on = local.s3_tables, may = ["s3tables:UpdateTableMetadataLocation", "s3tables:PutTableData"] },
    { on = var.kms_key_arns, may = ["kms:Encrypt", "kms:GenerateDataKey"] },
  ]

  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      for right in concat(local.read, [for right in local.change : right if !var.dry_run]) :
      { Effect = "Allow", Action = right.may, Resource = right.on } if length(right.on) > 0
    ]
  })
}

resource "aws_iam_role" "this" {
  name                 = var.name
  permissions_boundary = var.permissions_boundary
  tags                 = var.tags

  assume_role_policy = jsonencode({
    Version = "2012-10-17"
    Statement = [merge(
      { Effect = "Allow", Action = "sts:AssumeRole", Principal = { AWS = var.trusted_role_arns } },
      { for id in var.external_id[*] : "Condition" => { StringEquals = { "sts:ExternalId" = id } } },
    )]
  })
}

resource "aws_iam_role_policy" "this" {
  name   = "lakesweep"
  role   = aws_iam_role.this.id
  policy = local.policy

  lifecycle {
    precondition {
      condition     = length(var.databases) + length(var.buckets) + length(var.table_bucket_arns) > 0
      error_message = "Name databases and their buckets, or table buckets."
    }

    precondition {
      condition     = length(local.policy) <= 10240
      error_message = "These names pass the 10,240 characters that IAM allows a role's inline policies."
    }
  }
}
