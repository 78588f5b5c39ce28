# The policy is checked by the code that will run it, before any other function can see it. So a refused policy fails
# the apply, and leaves a running deployment on the one before.

resource "aws_iam_role" "check" {
  name                 = local.role_names["check-policy"]
  assume_role_policy   = local.trust.lambda
  permissions_boundary = var.permissions_boundary
  tags                 = var.tags
}

resource "aws_lambda_function" "check" {
  function_name    = "${var.name}-check-policy"
  role             = aws_iam_role.check.arn
  runtime          = "provided.al2023"
  handler          = "bootstrap"
  architectures    = [var.architecture]
  filename         = local.packages["check-policy"]
  source_code_hash = filebase64sha256(local.packages["check-policy"])
  memory_size      = 512
  timeout          = 30
  tags             = var.tags

  environment {
    variables = { LAKESWEEP_POLICY = "in the event", LAKESWEEP_STATE = local.state_uri }
  }

  lifecycle {
    precondition {
      condition     = alltrue([for path in local.packages : fileexists(path)])
      error_message = "${local.package_dir}/${var.architecture} lacks the functions' zips. Set package_dir to the dist folder of a release, or run `${path.module}/package ${var.architecture}`."
    }
  }
}

resource "aws_lambda_invocation" "check" {
  function_name = aws_lambda_function.check.function_name
  input         = jsonencode({ name = var.policy_file == null ? "the default policy" : basename(var.policy_file), policy = local.policy })
  triggers      = { code = aws_lambda_function.check.source_code_hash, state = local.state_uri }
}
