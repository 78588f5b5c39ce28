variable "trusted_role_arns" {
  description = "Who may assume the role: the values of the deployment's role_arns output, and the roles of people who run commands."
  type        = list(string)

  validation {
    condition     = length(var.trusted_role_arns) > 0 && alltrue([for arn in var.trusted_role_arns : can(regex("^arn:[a-z-]+:iam::[0-9]{12}:role/[^*?]+$", arn))])
    error_message = "Give at least one role's ARN, without wildcards."
  }
}

variable "external_id" {
  description = "Demand this of whoever assumes the role. The catalog's external_id must be the same."
  type        = string
  default     = null
}

variable "databases" {
  description = "Glue databases of this account and region whose tables may be changed."
  type        = list(string)
  default     = []

  validation {
    condition     = alltrue([for name in var.databases : can(regex("^[a-z0-9_-]+$", name))])
    error_message = "Name databases in lowercase and without wildcards."
  }
}

variable "buckets" {
  description = "Buckets that hold those tables."
  type        = list(string)
  default     = []

  validation {
    condition     = alltrue([for name in concat(var.buckets, var.read_only_buckets) : can(regex("^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$", name))])
    error_message = "Name buckets without s3://, a path or wildcards."
  }
}

variable "read_only_buckets" {
  description = "Buckets of the catalog's other tables, whose metadata the guard reads."
  type        = list(string)
  default     = []
}

variable "table_bucket_arns" {
  description = "Table buckets of S3 Tables whose tables may be changed."
  type        = list(string)
  default     = []
}

variable "kms_key_arns" {
  description = "KMS keys that encrypt the tables or the catalog."
  type        = list(string)
  default     = []
}

variable "dry_run" {
  description = "While true, the role can neither delete from the lake nor commit to it."
  type        = bool
  default     = true
  nullable    = false
}

variable "allow_erasure" {
  description = "When live, let the role delete any object version in the buckets for good."
  type        = bool
  default     = false
  nullable    = false
}

variable "name" {
  description = "The role's name."
  type        = string
  default     = "lakesweep"
}

variable "permissions_boundary" {
  description = "ARN of a permissions boundary for the role."
  type        = string
  default     = null
}

variable "tags" {
  description = "Tags for the role."
  type        = map(string)
  default     = {}
}
