locals {
  # Reading a table's partitions takes SELECT.
  reading = { for function in keys(local.table_permissions) : function => function == "list-tables" ? ["DESCRIBE"] : ["DESCRIBE", "SELECT"] }

  table_permissions = {
    list-tables            = ["DESCRIBE"]
    expire-snapshots       = var.dry_run ? ["DESCRIBE", "SELECT"] : ["ALTER", "DESCRIBE", "SELECT"]
    delete-aged-partitions = var.dry_run ? ["DESCRIBE", "SELECT"] : ["ALTER", "DELETE", "DESCRIBE", "SELECT"]
    rewrite-files          = local.changes_rows ? ["ALTER", "DELETE", "DESCRIBE", "INSERT", "SELECT"] : ["DESCRIBE", "SELECT"]
    undo-run               = var.dry_run ? ["DESCRIBE", "SELECT"] : ["ALTER", "DESCRIBE", "INSERT", "SELECT"]
    audit-lake             = ["DESCRIBE", "SELECT"]
    archive-files          = ["DESCRIBE", "SELECT"]
    start-vacuum           = local.runs_queries ? ["ALTER", "DELETE", "DESCRIBE", "INSERT", "SELECT"] : ["DESCRIBE", "SELECT"]
  }

  # Whoever creates a view may also change it.
  creates_views = !var.dry_run && length(local.view_names) > 0

  database_grants = var.lake_formation == null ? {} : {
    for pair in setproduct(keys(local.table_permissions), setunion(var.databases, var.lake_formation.other_databases)) :
    join(" ", pair) => { function = pair[0], database = pair[1] }
  }

  location_grants = var.lake_formation == null ? {} : merge([
    for function, permissions in local.table_permissions : {
      for location in var.lake_formation.data_locations :
      "${function} ${location}" => { function = function, location = location }
    } if contains(permissions, "ALTER")
  ]...)
}

resource "aws_lakeformation_permissions" "database" {
  for_each = local.database_grants

  principal   = aws_iam_role.function[each.value.function].arn
  permissions = each.value.function == "archive-files" && local.creates_views && contains(var.databases, each.value.database) ? ["CREATE_TABLE", "DESCRIBE"] : ["DESCRIBE"]

  database {
    name = each.value.database
  }
}

resource "aws_lakeformation_permissions" "tables" {
  for_each = local.database_grants

  principal   = aws_iam_role.function[each.value.function].arn
  permissions = contains(var.databases, each.value.database) ? local.table_permissions[each.value.function] : local.reading[each.value.function]

  table {
    database_name = each.value.database
    wildcard      = true
  }
}

resource "aws_lakeformation_permissions" "location" {
  for_each = local.location_grants

  principal   = aws_iam_role.function[each.value.function].arn
  permissions = ["DATA_LOCATION_ACCESS"]

  data_location {
    arn = each.value.location
  }
}

# Athena looks the default database up for every statement.
resource "aws_lakeformation_permissions" "default_database" {
  count = var.lake_formation != null && local.runs_queries && !contains(keys(local.database_grants), "start-vacuum default") ? 1 : 0

  principal   = aws_iam_role.function["start-vacuum"].arn
  permissions = ["DESCRIBE"]

  database {
    name = "default"
  }
}
