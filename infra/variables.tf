variable "databases" {
  description = "Glue databases whose tables may be changed. Without a policy file, every Iceberg table in them is swept."
  type        = list(string)
  default     = []
  nullable    = false

  validation {
    condition     = (length(var.databases) > 0 || var.policy_file != null) && alltrue([for name in var.databases : can(regex("^[a-z0-9_-]+$", name))])
    error_message = "Name at least one database, in lowercase and without wildcards."
  }
}

variable "buckets" {
  description = "Buckets that hold those tables, and the folders of the policy's `paths`. Those of a catalog with a role are that role's to grant."
  type        = list(string)
  default     = []
  nullable    = false

  validation {
    condition     = (length(var.buckets) > 0 || var.policy_file != null) && alltrue([for name in var.buckets : can(regex("^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$", name))])
    error_message = "Name at least one bucket, without s3://, a path or wildcards."
  }
}

variable "read_only_buckets" {
  description = "Buckets of the catalog's other tables. Their metadata is read, so that files which they need in `buckets` are kept."
  type        = list(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for name in var.read_only_buckets : can(regex("^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$", name))])
    error_message = "Name buckets without s3://, a path or wildcards."
  }
}

variable "buckets_without_lifecycle" {
  description = "Those of the buckets that have no lifecycle configuration, and never will but for the archive rules, which the module then creates. For the others, use the lifecycle_rules output."
  type        = set(string)
  default     = []
  nullable    = false

  validation {
    condition     = length(setsubtract(var.buckets_without_lifecycle, var.buckets)) == 0
    error_message = "Each must also be in buckets."
  }
}

variable "dry_run" {
  description = "Only report. While true, no role can delete from the lake or commit to it."
  type        = bool
  default     = true
  nullable    = false
}

variable "allow_erasure" {
  description = "Let runs carry out stored erasure requests. This gives rewrite-files the right to read, and when live to delete for good, any object version in the buckets."
  type        = bool
  default     = false
  nullable    = false
}

variable "name" {
  description = "Prefix of every resource's name. Give each deployment in a region its own."
  type        = string
  default     = "lakesweep"

  validation {
    condition     = can(regex("^[a-z][a-z0-9-]{0,30}[a-z0-9]$", var.name))
    error_message = "Use 2 to 32 lowercase letters, digits and hyphens."
  }
}

variable "policy_file" {
  description = "Path of the policy. The default policy keeps 5 days of snapshots, and at least one, with the native engine."
  type        = string
  default     = null
}

variable "ignore_databases" {
  description = "Databases that the guard need not read, for the default policy. A policy file has catalog.ignore_databases."
  type        = list(string)
  default     = []

  validation {
    condition     = var.policy_file == null || length(var.ignore_databases) == 0
    error_message = "With a policy file, set catalog.ignore_databases in that file."
  }
}

variable "kms_key_arns" {
  description = "KMS keys that encrypt the tables, the catalog, its secrets or your own workgroup's results."
  type        = list(string)
  default     = []

  validation {
    condition     = alltrue([for arn in var.kms_key_arns : can(regex("^arn:[a-z-]+:kms:[a-z0-9-]+:[0-9]{12}:key/[A-Za-z0-9-]+$", arn))])
    error_message = "Give key ARNs, not aliases or wildcards."
  }
}

variable "write_kms_key_arn" {
  description = "The key for buckets whose policy demands one that is not their default. A file that replaces another keeps that one's key."
  type        = string
  default     = null
}

variable "mode" {
  description = "The state machine: sequential (one table at a time) or concurrent."
  type        = string
  default     = "concurrent"

  validation {
    condition     = contains(["sequential", "concurrent"], var.mode)
    error_message = "Choose sequential or concurrent."
  }
}

variable "max_concurrency" {
  description = "Batches, or tasks of large tables, that the concurrent machine runs at once, and so the most Athena queries in flight."
  type        = number
  default     = 5

  validation {
    condition     = contains(range(1, 1001), var.max_concurrency)
    error_message = "Give a whole number from 1 to 1000."
  }
}

variable "schedule" {
  description = "When to run. Dates are UTC timestamps, such as 2030-01-01T00:00:00Z."
  type = object({
    enabled    = optional(bool, true)
    expression = optional(string, "cron(0 3 * * ? *)")
    timezone   = optional(string, "UTC")
    start_date = optional(string)
    end_date   = optional(string)
  })
  default = {}

  validation {
    condition     = can(regex("^(cron\\((\\S+ ){5}\\S+\\)|(rate|at)\\(.+\\))$", var.schedule.expression))
    error_message = "Give cron(...) with six fields, rate(...) or at(...)."
  }
}

variable "audit_schedule" {
  description = "When to look for overdue data, in the schedule's time zone. Unless enabled is given, audits are on when the schedule is. grace is that of `lakesweep audit`."
  type = object({
    enabled    = optional(bool)
    expression = optional(string, "cron(0 9 * * ? *)")
    grace      = optional(string)
  })
  default  = {}
  nullable = false

  validation {
    condition     = can(regex("^(cron\\((\\S+ ){5}\\S+\\)|(rate|at)\\(.+\\))$", var.audit_schedule.expression))
    error_message = "Give cron(...) with six fields, rate(...) or at(...)."
  }
}

variable "state" {
  description = "Where the journal and reports go. uri defaults to the policy's state, then to a bucket named after the deployment."
  type = object({
    uri           = optional(string)
    create_bucket = optional(bool, true)
    kms_key_arn   = optional(string)
  })
  default = {}
}

variable "athena_workgroup" {
  description = "Your own workgroup and the s3:// URI of its result location. By default the module creates one."
  type = object({
    name    = string
    results = string
  })
  default = null

  validation {
    condition     = var.athena_workgroup == null || can(regex("^s3://[^/*?]+(/[^*?]*)?$", var.athena_workgroup.results))
    error_message = "results must be an s3:// URI."
  }
}

variable "poll_seconds" {
  description = "How often to ask after an Athena query once its event is overdue."
  type        = number
  default     = 300

  validation {
    condition     = var.poll_seconds >= 30 && floor(var.poll_seconds) == var.poll_seconds
    error_message = "Give a whole number of seconds, 30 or more."
  }
}

variable "lake_formation" {
  description = "Set to grant the roles Lake Formation permissions: on databases, to read the metadata of other_databases for the guard, and on the ARNs of registered data_locations."
  type = object({
    other_databases = optional(list(string), [])
    data_locations  = optional(list(string), [])
  })
  default = null
}

variable "vpc" {
  description = "Where to put the functions, for a catalog that is private. The subnets need a way to S3, Step Functions and each other service in use."
  type = object({
    subnet_ids         = list(string)
    security_group_ids = list(string)
  })
  default = null
}

variable "alarm_topic_arns" {
  description = "Further SNS topics to tell of a failure, besides the one that the module creates."
  type        = list(string)
  default     = []
}

variable "alarm_emails" {
  description = "Addresses to subscribe to the module's topic."
  type        = set(string)
  default     = []
}

variable "missed_run_hours" {
  description = "Hours without a finished run that raise an alarm; 0 for no alarm. The default is 26 if the schedule fires every day, and otherwise 0."
  type        = number
  default     = null

  validation {
    condition     = contains(range(0, 169), coalesce(var.missed_run_hours, 0))
    error_message = "Give a whole number from 0 to 168: an alarm looks back seven days at most."
  }
}

variable "summary_emails" {
  description = "Addresses that get the summary of every run, good or bad."
  type        = set(string)
  default     = []
  nullable    = false
}

variable "dashboard" {
  description = "Create a CloudWatch dashboard."
  type        = bool
  default     = true
  nullable    = false
}

variable "architecture" {
  description = "x86_64 or arm64, as given to infra/package."
  type        = string
  default     = "x86_64"

  validation {
    condition     = contains(["x86_64", "arm64"], var.architecture)
    error_message = "Choose x86_64 or arm64."
  }
}

variable "package_dir" {
  description = "The dist folder of a release, or of infra/package. The default is dist/ in the module's own checkout."
  type        = string
  default     = null
}

variable "function_memory" {
  description = "Megabytes for the functions that read the catalog, tables or results."
  type        = number
  default     = 2048

  validation {
    condition     = var.function_memory >= 128 && var.function_memory <= 10240
    error_message = "Lambda allows 128 to 10240."
  }
}

variable "rewrite_memory" {
  description = "Megabytes for rewrite-files. Lambda gives processors in proportion."
  type        = number
  default     = 3008
  nullable    = false

  validation {
    condition     = var.rewrite_memory >= 512 && var.rewrite_memory <= 10240
    error_message = "Give 512 to 10240."
  }
}

variable "function_timeout" {
  description = "Seconds that one invocation may take. Longer work continues in the next."
  type        = number
  default     = 900

  validation {
    condition     = contains(range(60, 901), var.function_timeout)
    error_message = "Give a whole number from 60 to 900."
  }
}

variable "log_level" {
  description = "RUST_LOG for the functions."
  type        = string
  default     = null
}

variable "log_retention_days" {
  description = "How long CloudWatch keeps the logs."
  type        = number
  default     = 90
}

variable "permissions_boundary" {
  description = "ARN of a permissions boundary for every role."
  type        = string
  default     = null
}

variable "tags" {
  description = "Tags for every resource that takes them."
  type        = map(string)
  default     = {}
}
