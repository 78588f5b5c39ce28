//! `lakesweep check`.

use lakesweep_shared::{Result, count};
use serde_json::json;

use crate::args::Check;
use crate::output::Answer;
use crate::render::printable;

pub async fn run(args: Check) -> Result<Answer> {
    let file = args.named.unwrap_or(args.file.policy);
    let policy = super::policy(&file).await?;
    let (rules, holds) = (count(policy.rules.len() as u64, "rule"), count(policy.holds.len() as u64, "hold"));
    let mut lines = vec![format!("The policy is valid: {rules}, {holds}.")];
    lines.extend(policy.catalogs.iter().map(|(name, catalog)| format!("  catalog {name}: {catalog}")));
    lines.extend(policy.rules.iter().map(|rule| format!("  rule {rule}")));
    lines.extend(policy.holds.iter().map(|hold| format!("  hold {hold}")));
    lines.extend(policy.leftovers.iter().map(|leftovers| format!("  leftovers {leftovers}")));
    let warnings = policy.warnings();
    lines.extend(warnings.iter().map(|warning| format!("Warning: {warning}")));
    let rules: Vec<_> = policy.rules.iter().map(|rule| &rule.name).collect();
    let holds: Vec<_> = policy.holds.iter().map(|hold| &hold.name).collect();
    Ok(Answer::plain(
        printable(&lines.join("\n")),
        json!({"valid": true, "rules": rules, "holds": holds, "warnings": warnings}),
    ))
}
