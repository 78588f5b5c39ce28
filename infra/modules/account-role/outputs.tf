output "role_arn" {
  description = "For the catalog's `role` in the policy."
  value       = aws_iam_role.this.arn
}
