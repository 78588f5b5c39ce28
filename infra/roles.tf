# One role a function. Every right to change the lake is in `change_lake`, `drop_partitions`, `erase_versions`,
# `tag_files`, `archive_lake` or `run_queries`, and a dry run gives those to nobody.

locals {
  s3   = "arn:${local.partition}:s3:::"
  glue = "arn:${local.partition}:glue:${local.region}:${local.account}"

  state_objects = "${local.s3}${local.state_bucket}/${local.state_prefix}"
  state_keys    = var.state.kms_key_arn == null ? [] : [var.state.kms_key_arn]
  lake_buckets  = formatlist("${local.s3}%s", var.buckets)
  lake_objects  = formatlist("${local.s3}%s/*", var.buckets)
  read_buckets  = distinct(concat(var.buckets, var.read_only_buckets))
  all_tables    = ["${local.glue}:catalog", "${local.glue}:database/*", "${local.glue}:table/*/*"]
  lake_tables = concat(
    ["${local.glue}:catalog"],
    formatlist("${local.glue}:database/%s", var.databases),
    formatlist("${local.glue}:table/%s/*", var.databases),
  )

  use_state = [
    # With no prefix condition, so that S3 answers 404 for a missing object and not 403.
    { Effect = "Allow", Action = ["s3:ListBucket"], Resource = ["${local.s3}${local.state_bucket}"] },
    { Effect = "Allow", Action = ["s3:GetObject", "s3:PutObject"], Resource = ["${local.state_objects}*"] },
    { Effect = "Allow", Action = ["kms:Decrypt", "kms:GenerateDataKey"], Resource = local.state_keys },
    # People write these, and functions obey them.
    {
      Effect   = "Deny"
      Action   = ["s3:PutObject"]
      Resource = [for key in ["policies/*", "plans/*", "erasures/open/*", "stop.json"] : "${local.state_objects}${key}"]
    },
  ]

  # The state may lie in a bucket of the lake.
  keep_state = [{ Effect = "Deny", Action = ["s3:DeleteObject", "s3:DeleteObjectVersion"], Resource = ["${local.state_objects}*"] }]

  # The guard must see every table that could share a location with one that is swept.
  read_catalog = [
    { Effect = "Allow", Action = ["glue:GetDatabases", "glue:GetTables"], Resource = local.all_tables },
    { Effect = "Allow", Action = ["kms:Decrypt"], Resource = var.kms_key_arns },
  ]

  # A `paths` entry is a Delta table if it has a log.
  list_lake = [{ Effect = "Allow", Action = ["s3:ListBucket"], Resource = local.lake_buckets }]

  # Any table of the catalog may need files that lie in one that is swept, so every table's metadata is read.
  read_lake = concat(local.read_catalog, [
    { Effect = "Allow", Action = ["glue:GetTable", "glue:GetPartitions"], Resource = local.all_tables },
    { Effect = "Allow", Action = ["s3:GetBucketVersioning", "s3:GetLifecycleConfiguration"], Resource = local.lake_buckets },
    { Effect = "Allow", Action = ["s3:ListBucket"], Resource = formatlist("${local.s3}%s", local.read_buckets) },
    { Effect = "Allow", Action = ["s3:GetObject"], Resource = formatlist("${local.s3}%s/*", local.read_buckets) },
  ])

  change_lake = var.dry_run ? [] : [
    { Effect = "Allow", Action = ["glue:UpdateTable"], Resource = local.lake_tables },
    { Effect = "Allow", Action = ["s3:PutObject", "s3:DeleteObject"], Resource = local.lake_objects },
    { Effect = "Allow", Action = ["kms:Encrypt", "kms:GenerateDataKey"], Resource = var.kms_key_arns },
  ]

  drop_partitions = var.dry_run ? [] : [
    { Effect = "Allow", Action = ["glue:BatchDeletePartition"], Resource = local.lake_tables },
  ]

  # A file that is tagged for archiving is never rewritten.
  read_tags = local.rewrites || var.allow_erasure ? [
    { Effect = "Allow", Action = ["s3:GetObjectTagging"], Resource = local.lake_objects },
  ] : []

  changes_rows = !var.dry_run && (local.rewrites || var.allow_erasure)
  rewrite_lake = local.changes_rows ? local.change_lake : []

  list_versions = [{ Effect = "Allow", Action = ["s3:ListBucketVersions"], Resource = local.lake_buckets }]
  scan_versions = !var.allow_erasure ? [] : concat(local.list_versions, [
    { Effect = "Allow", Action = ["s3:GetReplicationConfiguration"], Resource = local.lake_buckets },
    {
      Effect   = "Allow"
      Action   = ["s3:GetObjectVersion", "s3:GetObjectRetention", "s3:GetObjectLegalHold"]
      Resource = local.lake_objects
    },
  ])

  erases         = var.allow_erasure && !var.dry_run
  erase_versions = !local.erases ? [] : [{ Effect = "Allow", Action = ["s3:DeleteObjectVersion"], Resource = local.lake_objects }]

  # An open request holds the identifiers. Its certificate lies elsewhere, where no role can delete.
  destroy_requests = !local.erases ? [] : [
    {
      Effect   = "Allow"
      Action   = ["s3:GetBucketVersioning", "s3:ListBucketVersions"]
      Resource = ["${local.s3}${local.state_bucket}"]
    },
    {
      Effect   = "Allow"
      Action   = ["s3:DeleteObject", "s3:DeleteObjectVersion"]
      Resource = ["${local.state_objects}erasures/open/*"]
    },
  ]

  view_names = [for archive in local.archives : lower(replace(archive.view.name, "{table}", "*")) if can(archive.view.name)]
  views = length(local.view_names) == 0 ? [] : concat(
    ["${local.glue}:catalog"],
    formatlist("${local.glue}:database/%s", var.databases),
    distinct([for pair in setproduct(var.databases, local.view_names) : "${local.glue}:table/${pair[0]}/${pair[1]}"]),
  )

  # Also with no archive rule: the tags of one that has been removed are taken back.
  tag_files = var.dry_run ? [] : [
    {
      Effect   = "Allow"
      Action   = ["s3:GetObjectTagging", "s3:PutObjectTagging", "s3:DeleteObjectTagging"]
      Resource = local.lake_objects
    },
  ]

  archive_lake = var.dry_run || length(local.archives) == 0 ? [] : [
    { Effect = "Allow", Action = ["s3:PutObject"], Resource = formatlist("%s/_delta_log/*", local.lake_objects) },
    { Effect = "Allow", Action = ["glue:CreateTable", "glue:UpdateTable"], Resource = local.views },
    { Effect = "Allow", Action = ["kms:Encrypt", "kms:GenerateDataKey"], Resource = var.kms_key_arns },
  ]

  # Athena reads and writes with the rights of whoever started the query.
  runs_queries = local.uses_athena && !var.dry_run
  run_queries = !local.runs_queries ? [] : concat(local.change_lake, [
    { Effect = "Allow", Action = ["athena:StartQueryExecution", "athena:GetWorkGroup"], Resource = [local.workgroup_arn] },
    { Effect = "Allow", Action = ["glue:GetDatabase"], Resource = local.lake_tables },
    {
      Effect   = "Allow"
      Action   = ["s3:GetBucketLocation", "s3:ListBucket", "s3:ListBucketMultipartUploads"]
      Resource = distinct(concat(local.lake_buckets, ["${local.s3}${split("/", local.results_path)[0]}"]))
    },
    {
      Effect   = "Allow"
      Action   = ["s3:GetObject", "s3:PutObject", "s3:AbortMultipartUpload", "s3:ListMultipartUploadParts"]
      Resource = concat(local.lake_objects, ["${local.s3}${local.results_path}/*"])
    },
    { Effect = "Allow", Action = ["lakeformation:GetDataAccess"], Resource = var.lake_formation == null ? [] : ["*"] },
  ])

  # The SendTask actions take no resource: the token is the permission.
  follow_queries = [
    { Effect = "Allow", Action = ["athena:GetQueryExecution"], Resource = [local.workgroup_arn] },
    { Effect = "Allow", Action = ["states:SendTaskSuccess"], Resource = ["*"] },
  ]
  end_queries = [{ Effect = "Allow", Action = ["states:SendTaskFailure"], Resource = ["*"] }]

  statements = {
    list-tables            = concat(local.read_catalog, local.list_lake)
    expire-snapshots       = concat(local.read_lake, local.change_lake)
    start-vacuum           = concat(local.read_lake, local.read_tags, local.run_queries, local.follow_queries, local.end_queries)
    poll-query             = local.follow_queries
    delete-aged-partitions = concat(local.read_lake, local.change_lake, local.drop_partitions)
    rewrite-files          = concat(local.read_lake, local.read_tags, local.scan_versions, local.rewrite_lake, local.erase_versions)
    archive-files          = concat(local.read_lake, local.tag_files, local.archive_lake)
    report-run             = local.destroy_requests
    audit-lake             = concat(local.read_lake, local.list_versions)
  }

  trust = {
    for service, condition in {
      lambda    = {}
      scheduler = { Condition = { StringEquals = { "aws:SourceAccount" = local.account } } }
      states    = { Condition = { StringEquals = { "aws:SourceAccount" = local.account } } }
    } :
    service => jsonencode({
      Version = "2012-10-17"
      Statement = [
        merge({ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "${service}.amazonaws.com" } }, condition),
      ]
    })
  }
}

resource "aws_iam_role" "function" {
  for_each = local.functions

  name                 = "${var.name}-${local.region}-${each.key}"
  assume_role_policy   = local.trust.lambda
  permissions_boundary = var.permissions_boundary
  tags                 = var.tags
}

resource "aws_iam_role_policy" "function" {
  for_each = local.functions

  name = "lakesweep"
  role = aws_iam_role.function[each.key].id
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      for statement in concat(
        local.statements[each.key],
        local.use_state,
        each.key == "report-run" && local.erases ? [] : local.keep_state,
        [{
          Effect   = "Allow"
          Action   = ["logs:CreateLogStream", "logs:PutLogEvents"]
          Resource = ["${aws_cloudwatch_log_group.function[each.key].arn}:*"]
        }],
      ) : statement if length(statement.Resource) > 0
    ]
  })
}
