# What each function may do, and on which set of resources. Every right to change the lake passes `local.is_live`, so a
# dry run gives those to nobody.

locals {
  s3 = "arn:${local.partition}:s3:::"

  state_objects = "${local.s3}${local.state_bucket}/${local.state_prefix}"
  state_keys    = var.state.kms_key_arn == null ? [] : [var.state.kms_key_arn]
  write_keys    = var.write_kms_key_arn == null ? [] : [var.write_kms_key_arn]
  view_names    = distinct([for archive in local.archives : lower(replace(archive.view.name, "{table}", "*")) if can(archive.view.name)])

  # These grow with the lake.
  named_resources = merge(local.catalog_resources, {
    tables            = flatten([for glue in local.glues : [for name in var.databases : "${glue}:table/${name}/*"]])
    databases         = flatten([for glue in local.glues : [for name in var.databases : "${glue}:database/${name}"]])
    buckets           = [for name in var.buckets : "${local.s3}${name}"]
    objects           = [for name in var.buckets : "${local.s3}${name}/*"]
    delta-logs        = [for name in var.buckets : "${local.s3}${name}/*/_delta_log/*"]
    read-only-buckets = [for name in var.read_only_buckets : "${local.s3}${name}"]
    read-only-objects = [for name in var.read_only_buckets : "${local.s3}${name}/*"]
    keys              = var.kms_key_arns
  })

  # Glue wants a right on a table, on its database and on the catalog, so naming either of the first two is enough.
  resources = merge(local.named_resources, {
    all-tables     = flatten([for glue in local.glues : ["${glue}:catalog", "${glue}:database/*", "${glue}:table/*/*"]])
    above-tables   = flatten([for glue in local.glues : ["${glue}:catalog", "${glue}:database/*"]])
    views          = flatten([for glue in local.glues : ["${glue}:catalog", [for name in local.view_names : "${glue}:table/*/${name}"]]])
    state-bucket   = ["${local.s3}${local.state_bucket}"]
    state-objects  = ["${local.state_objects}*"]
    state-keys     = concat(local.state_keys, local.write_keys)
    open-requests  = ["${local.state_objects}erasures/open/*"]
    workgroup      = [local.workgroup_arn]
    results-bucket = ["${local.s3}${split("/", local.results_path)[0]}"]
    results        = ["${local.s3}${local.results_path}/*"]
    anything       = ["*"]
  })

  is_live      = !var.dry_run
  erases       = local.is_live && var.allow_erasure
  changes_rows = local.is_live && (local.rewrites || var.allow_erasure)
  runs_queries = local.is_live && local.uses_athena

  use_state = [
    # With no prefix condition, so that S3 answers 404 for a missing object and not 403.
    { on = ["state-bucket"], may = ["s3:ListBucket", "s3:GetEncryptionConfiguration"] },
    { on = ["state-objects"], may = ["s3:GetObject", "s3:PutObject"] },
    { on = ["state-keys"], may = ["kms:Decrypt", "kms:GenerateDataKey"] },
  ]

  # The guard must see every table that could share a location with one that is swept. A `paths` entry is a Delta table
  # if it has a log.
  find_tables = concat(local.reach_catalogs, [
    { on = ["all-tables"], may = ["glue:GetDatabases", "glue:GetTables"] },
    { on = ["keys"], may = ["kms:Decrypt"] },
    { on = ["buckets"], may = ["s3:ListBucket"] },
  ])

  # Any table of the catalog may need files that lie in one that is swept, so every table's metadata is read.
  read_lake = concat(local.find_tables, [
    { on = ["all-tables"], may = ["glue:GetTable", "glue:GetPartitions"] },
    { on = ["buckets"], may = ["s3:GetBucketVersioning", "s3:GetLifecycleConfiguration"] },
    { on = ["read-only-buckets"], may = ["s3:ListBucket"] },
    { on = ["objects", "read-only-objects"], may = ["s3:GetObject"] },
  ])

  encrypt = [
    { on = ["buckets"], may = ["s3:GetEncryptionConfiguration"] },
    { on = ["keys"], may = ["kms:Encrypt", "kms:GenerateDataKey"] },
  ]

  # What is written gets the key and the tags of what it replaces.
  change_lake = !local.is_live ? [] : concat(local.encrypt, local.change_s3_tables, [
    { on = ["above-tables", "tables"], may = ["glue:UpdateTable"] },
    { on = ["objects"], may = ["s3:PutObject", "s3:AbortMultipartUpload", "s3:DeleteObject"] },
    { on = ["objects"], may = ["s3:GetObjectTagging", "s3:PutObjectTagging"] },
  ])

  drop_partitions   = !local.is_live ? [] : [{ on = ["above-tables", "tables"], may = ["glue:BatchDeletePartition"] }]
  create_partitions = !local.is_live ? [] : [{ on = ["above-tables", "tables"], may = ["glue:BatchCreatePartition"] }]

  # A file that is tagged for archiving is never compacted.
  read_tags = local.rewrites || var.allow_erasure ? [{ on = ["objects"], may = ["s3:GetObjectTagging"] }] : []

  list_versions = [{ on = ["buckets"], may = ["s3:ListBucketVersions"] }]
  read_versions = concat(local.list_versions, [
    { on = ["objects"], may = ["s3:GetObjectVersion", "s3:GetObjectVersionTagging"] },
  ])
  scan_versions = !var.allow_erasure ? [] : concat(local.read_versions, [
    { on = ["buckets"], may = ["s3:GetReplicationConfiguration"] },
    { on = ["objects"], may = ["s3:GetObjectRetention", "s3:GetObjectLegalHold"] },
  ])
  erase = !local.erases ? [] : concat(local.drop_partitions, [
    { on = ["objects"], may = ["s3:DeleteObjectVersion", "s3:RestoreObject"] },
  ])

  # An open request holds the identifiers. Its certificate lies elsewhere, where no role can delete.
  destroy_requests = !local.erases ? [] : [
    { on = ["state-bucket"], may = ["s3:GetBucketVersioning", "s3:ListBucketVersions"] },
    { on = ["open-requests"], may = ["s3:DeleteObject", "s3:DeleteObjectVersion"] },
  ]

  # Also with no archive rule: the tags of one that has been removed are taken back.
  tag_files = !local.is_live ? [] : [
    { on = ["objects"], may = ["s3:GetObjectTagging", "s3:PutObjectTagging", "s3:DeleteObjectTagging"] },
  ]
  mark_delta_logs = !local.is_live || length(local.archives) == 0 ? [] : concat(local.encrypt, [
    { on = ["delta-logs"], may = ["s3:PutObject"] },
  ])
  write_views = !local.creates_views ? [] : [{ on = ["databases", "views"], may = ["glue:CreateTable", "glue:UpdateTable"] }]

  # Athena reads and writes with the rights of whoever started the query.
  run_queries = !local.runs_queries ? [] : concat(local.change_lake, [
    { on = ["workgroup"], may = ["athena:StartQueryExecution", "athena:GetWorkGroup"] },
    { on = ["above-tables"], may = ["glue:GetDatabase"] },
    { on = ["buckets", "results-bucket"], may = ["s3:GetBucketLocation", "s3:ListBucket", "s3:ListBucketMultipartUploads"] },
    { on = ["objects", "results"], may = ["s3:GetObject", "s3:PutObject", "s3:AbortMultipartUpload", "s3:ListMultipartUploadParts"] },
    { on = var.lake_formation == null ? [] : ["anything"], may = ["lakeformation:GetDataAccess"] },
  ])

  # The SendTask actions take no resource: the token is the permission.
  follow_queries = [
    { on = ["workgroup"], may = ["athena:GetQueryExecution"] },
    { on = ["anything"], may = ["states:SendTaskSuccess"] },
  ]
  end_queries = [{ on = ["anything"], may = ["states:SendTaskFailure"] }]

  rights = {
    list-tables            = try(local.own_policy.leftovers, null) == null ? local.find_tables : local.read_lake
    expire-snapshots       = concat(local.read_lake, local.change_lake)
    start-vacuum           = concat(local.read_lake, local.read_tags, local.run_queries, local.follow_queries, local.end_queries)
    poll-query             = local.follow_queries
    delete-aged-partitions = concat(local.read_lake, local.change_lake, local.drop_partitions)
    rewrite-files          = concat(local.read_lake, local.read_tags, local.scan_versions, local.changes_rows ? local.change_lake : [], local.erase)
    archive-files          = concat(local.read_lake, local.tag_files, local.mark_delta_logs, local.write_views)
    report-run             = local.destroy_requests
    undo-run               = concat(local.read_lake, local.read_versions, local.change_lake, local.create_partitions)
    audit-lake             = concat(local.read_lake, local.list_versions)
  }
}
