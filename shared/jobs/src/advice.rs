//! What the policy asks of this catalog that is allowed, but is unlikely to be meant.

use std::collections::BTreeMap;

use lakesweep_core::policy::{Pattern, Policy};
use lakesweep_core::{Table, count};

fn unmatched<'a>(patterns: &'a [Pattern], tables: &'a [Table]) -> impl Iterator<Item = &'a Pattern> {
    patterns.iter().filter(|pattern| !tables.iter().any(|table| pattern.matches(&table.name)))
}

/// `tables` are all of the catalog's and the policy's paths, whatever the run is narrowed to.
pub fn idle_holds(policy: &Policy, tables: &[Table]) -> Vec<String> {
    let mut warnings = Vec::new();
    for hold in &policy.holds {
        let idle = unmatched(&hold.tables, tables);
        warnings
            .extend(idle.map(|pattern| format!("the hold `{}` names `{pattern}`, which matches no table", hold.name)));
    }
    warnings
}

pub fn warnings(policy: &Policy, tables: &[Table]) -> Vec<String> {
    let mut warnings = idle_holds(policy, tables);
    for rule in &policy.rules {
        let idle: Vec<_> = unmatched(&rule.tables, tables).collect();
        warnings.extend(
            idle.iter().map(|pattern| format!("rule `{}` names `{pattern}`, which matches no table", rule.name)),
        );
        if idle.is_empty() && rule.paths.is_empty() && !tables.iter().any(|table| rule.covers(table)) {
            warnings.push(format!("rule `{}` matches no table once `except` and `formats` are applied", rule.name));
        }
    }
    let mut never_freed = BTreeMap::<_, Vec<_>>::new();
    for table in tables.iter().filter(|table| table.kind.has_history() && !table.is_in_table_bucket()) {
        let terms = policy.terms(table);
        let rule = terms.retention.map(|section| section.rule).or(terms.compact.map(|section| section.rule));
        if let (Some(rule), None) = (rule, terms.snapshots) {
            never_freed.entry(rule).or_default().push(&table.name);
        }
    }
    warnings.extend(never_freed.into_iter().map(|(rule, names)| {
        format!(
            "rule `{rule}` takes files out of {} that no `snapshots` section covers, such as {}; those files are never deleted",
            count(names.len() as u64, "table"),
            names[0]
        )
    }));
    warnings
}
