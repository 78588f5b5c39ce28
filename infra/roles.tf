# One role a function. IAM allows a role 10,240 characters of inline policies, and ten managed policies of 6,144 each.
# Which go where depends on counts alone, because names may be unknown while Terraform plans.

locals {
  most_inline      = 8
  most_in_a_policy = 50

  # By function, the actions on each set of resources.
  actions = {
    for function, rights in local.rights : function => {
      for set in distinct(flatten(concat(rights, local.use_state, local.join_vpc)[*].on)) :
      set => distinct(flatten([for right in concat(rights, local.use_state, local.join_vpc) : right.may if contains(right.on, set)]))
    }
  }

  large_sets = { for set, arns in local.named_resources : set => arns if length(arns) > local.most_inline }

  managed_policies = merge(flatten([
    for function, actions in local.actions : [
      for set, arns in local.large_sets : {
        for index in range(ceil(length(arns) / local.most_in_a_policy)) : "${function}-${set}-${index}" => {
          function = function
          document = jsonencode({
            Version = "2012-10-17"
            Statement = [{
              Effect   = "Allow"
              Action   = actions[set]
              Resource = slice(arns, index * local.most_in_a_policy, min(length(arns), (index + 1) * local.most_in_a_policy))
            }]
          })
        }
      } if contains(keys(actions), set)
    ]
  ])...)

  # People write these, and functions obey them.
  obey_people = [{
    Effect   = "Deny"
    Action   = ["s3:PutObject"]
    Resource = [for key in ["policies/*", "plans/*", "erasures/open/*", "stop.json"] : "${local.state_objects}${key}"]
  }]

  # The state may lie in a bucket of the lake.
  keep_state = [{ Effect = "Deny", Action = ["s3:DeleteObject", "s3:DeleteObjectVersion"], Resource = ["${local.state_objects}*"] }]

  # A role's name has 64 characters at most.
  role_names = {
    for role, name in { for role in concat(keys(local.rights), ["check-policy"]) : role => "${var.name}-${local.region}-${role}" } :
    role => length(name) <= 64 ? name : "${substr(name, 0, 55)}-${substr(sha256(name), 0, 8)}"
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

  name                 = local.role_names[each.key]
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
    Statement = concat(
      [
        for set, actions in local.actions[each.key] : { Effect = "Allow", Action = actions, Resource = local.resources[set] }
        if length(local.resources[set]) > 0 && !contains(keys(local.large_sets), set)
      ],
      local.obey_people,
      each.key == "report-run" && local.erases ? [] : local.keep_state,
      [{
        Effect   = "Allow"
        Action   = ["logs:CreateLogStream", "logs:PutLogEvents"]
        Resource = ["${aws_cloudwatch_log_group.function[each.key].arn}:*"]
      }],
    )
  })

  lifecycle {
    precondition {
      condition     = length([for policy in local.managed_policies : 1 if policy.function == each.key]) <= 10
      error_message = "${each.key} would need more than the ten policies that IAM attaches to a role. Divide the databases and buckets among several deployments."
    }
  }
}

resource "aws_iam_policy" "function" {
  for_each = local.managed_policies

  name   = "${var.name}-${local.region}-${each.key}"
  policy = each.value.document
  tags   = var.tags

  lifecycle {
    precondition {
      condition     = length(each.value.document) <= 6144
      error_message = "The names in ${each.key} pass the 6,144 characters of an IAM policy. Divide them among several deployments."
    }
  }
}

resource "aws_iam_role_policy_attachment" "function" {
  for_each = local.managed_policies

  role       = aws_iam_role.function[each.value.function].name
  policy_arn = aws_iam_policy.function[each.key].arn

  # The inline policy holds what is denied.
  depends_on = [aws_iam_role_policy.function]
}
