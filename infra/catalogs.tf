# The policy's catalogs, and what it takes to reach each.

locals {
  written_catalogs = [
    for catalog in concat([try(local.own_policy.catalog, null)], try(values(local.own_policy.catalogs), [])) : catalog
    if catalog != null
  ]

  catalogs = [
    for catalog in local.written_catalogs : {
      # A REST catalog that is signed for an AWS service takes that service's rights.
      service = try(catalog.sigv4, catalog.type, "")
      is_rest = try(catalog.type, "") == "rest"
      role    = try(catalog.role, null)
      region  = try(catalog.region, local.region)
      bucket  = try(catalog.arn, catalog.warehouse, "")
      api     = try(regex("^https://([a-z0-9]+)\\.execute-api\\.([a-z0-9-]+)\\.", catalog.uri), [])
      ca_file = try(regex("^s3://(.+)$", catalog.ca_file)[0], null)
    }
  ]

  # Those that are reached with the functions' own roles.
  own_catalogs = [for catalog in local.catalogs : catalog if catalog.role == null]

  secrets = flatten([
    for catalog in local.written_catalogs : [
      for value in concat([try(catalog.password, null), try(catalog.token, null), try(catalog.oauth2.client_secret, null)], try(values(catalog.headers), [])) :
      { id = try(tostring(value.secret), null), is_variable = can(value.env) }
    ]
  ])

  # Secrets Manager ends an ARN with six characters of its own.
  secret_arns = distinct(flatten([
    for secret in local.secrets :
    startswith(secret.id, "arn:") ? [secret.id, "${secret.id}-??????"] : ["arn:${local.partition}:secretsmanager:${local.region}:${local.account}:secret:${secret.id}-??????"]
    if secret.id != null
  ]))

  glue_regions = length(local.catalogs) == 0 ? [local.region] : distinct([for catalog in local.own_catalogs : catalog.region if catalog.service == "glue"])
  glues        = [for region in local.glue_regions : "arn:${local.partition}:glue:${region}:${local.account}"]
  glue_by_rest = anytrue([for catalog in local.own_catalogs : catalog.is_rest && catalog.service == "glue"])

  table_buckets = distinct([for catalog in local.own_catalogs : catalog.bucket if catalog.service == "s3tables"])

  catalog_resources = {
    secrets       = local.secret_arns
    other-roles   = distinct(compact(local.catalogs[*].role))
    ca-files      = distinct([for key in compact(local.catalogs[*].ca_file) : "${local.s3}${key}"])
    apis          = distinct([for catalog in local.own_catalogs : "arn:${local.partition}:execute-api:${catalog.api[1]}:*:${catalog.api[0]}/*" if length(catalog.api) > 0])
    table-buckets = local.table_buckets
    s3-tables     = [for arn in local.table_buckets : "${arn}/table/*"]
  }

  reach_catalogs = [
    { on = ["secrets"], may = ["secretsmanager:GetSecretValue"] },
    { on = ["other-roles"], may = ["sts:AssumeRole"] },
    { on = ["ca-files"], may = ["s3:GetObject"] },
    { on = ["apis"], may = ["execute-api:Invoke"] },
    { on = ["table-buckets"], may = ["s3tables:GetTableBucket", "s3tables:ListNamespaces", "s3tables:ListTables", "s3tables:GetTableBucketMaintenanceConfiguration"] },
    { on = ["s3-tables"], may = ["s3tables:GetTableMetadataLocation", "s3tables:GetTableData", "s3tables:GetTableMaintenanceConfiguration"] },
    { on = local.glue_by_rest ? ["all-tables"] : [], may = ["glue:GetCatalog", "glue:GetDatabase", "glue:GetTable"] },
    { on = local.glue_by_rest ? ["anything"] : [], may = ["lakeformation:GetDataAccess"] },
  ]

  change_s3_tables = [{ on = ["s3-tables"], may = ["s3tables:UpdateTableMetadataLocation", "s3tables:PutTableData"] }]

  # Lambda makes the network interfaces with the function's role, and these actions take no resource.
  join_vpc = var.vpc == null ? [] : [{
    on = ["anything"]
    may = [
      "ec2:CreateNetworkInterface", "ec2:DescribeNetworkInterfaces", "ec2:DescribeSubnets", "ec2:DeleteNetworkInterface",
      "ec2:AssignPrivateIpAddresses", "ec2:UnassignPrivateIpAddresses",
    ]
  }]
}
