//! Lifecycle rules that take what a table needs, and versioned buckets that keep what it has deleted.

use lakesweep_core::policy::Class;
use lakesweep_core::storage::{Bucket, LifecycleRule, When};
use lakesweep_core::{Kind, Location, Table, Terms};
use lakesweep_engine::Context;
use lakesweep_engine::sweep::guard;

use super::access;
use super::finding::{Check, Problem};
use crate::archive::TAG;
use crate::oversight::bucket::Buckets;

/// The parts of `state` that nothing can make again.
const RECORDS: [&str; 3] = ["journal", "tables", "erasures"];

pub async fn table(ctx: &Context, buckets: &Buckets, table: &Table) -> Vec<Problem> {
    let (terms, held) = (ctx.policy.terms(table), guard::is_held(ctx, table, None));
    let mut problems = Vec::new();
    for root in table.locations.iter().filter(|root| !root.is_local() && !root.is_table_bucket()) {
        let bucket = match buckets.of(root).await {
            Ok(bucket) => bucket,
            Err(error) => {
                problems.push(access::bucket_settings(root, &error));
                continue;
            }
        };
        for rule in &bucket.rules {
            let found = [expiry(rule, root, table.kind, &terms, held), transition(rule, root, table.kind)];
            if found.iter().any(Option::is_some) && reaches(ctx, rule, root).await {
                problems.extend(found.into_iter().flatten());
            }
        }
        let has_history = table.kind.has_history();
        let deletes =
            terms.retention.is_some() || (has_history && (terms.snapshots.is_some() || terms.orphans.is_some()));
        problems.extend(versions(&bucket, root).filter(|_| deletes));
    }
    problems
}

pub fn state(bucket: &Bucket, root: &Location) -> Vec<Problem> {
    let expiring = |rule: &LifecycleRule| {
        let mut records = RECORDS.iter().map(|folder| root.join(folder).prefix());
        let reaches = records.any(|prefix| prefix.starts_with(&rule.prefix) || rule.prefix.starts_with(&prefix));
        let when = rule.expires.filter(|_| reaches && rule.tags.is_empty())?;
        let prefix = root.prefix();
        Some(Problem::new(
            Check::Lifecycle,
            format!("{} deletes the journal or other records in `state` {when}.", named(rule, root)),
            format!("Narrow the rule to {prefix}work/, {prefix}waits/ and {prefix}schedules/, or move `state`."),
        ))
    };
    bucket.rules.iter().filter_map(expiring).collect()
}

fn named(rule: &LifecycleRule, root: &Location) -> String {
    format!("The lifecycle rule `{}` of bucket {}", rule.id, root.bucket().unwrap_or_default())
}

/// A prefix inside the table matters only if something has it. If that cannot be told, it may.
async fn reaches(ctx: &Context, rule: &LifecycleRule, root: &Location) -> bool {
    match rule.prefix.strip_prefix(&root.prefix()).filter(|inside| !inside.is_empty()) {
        Some(inside) => !matches!(ctx.storage.first_object(root, inside).await, Ok(None)),
        None => root.prefix().starts_with(&rule.prefix),
    }
}

/// Only live files get our tag. Who else tags what cannot be known without a request for every file.
fn expiry(rule: &LifecycleRule, root: &Location, kind: Kind, terms: &Terms, held: bool) -> Option<Problem> {
    let when = rule.expires.filter(|_| rule.tags.iter().all(|key| key == TAG))?;
    let harm = if kind.has_history() {
        "even if a table still needs them, which breaks it"
    } else if held {
        "whatever the hold says"
    } else {
        // Where no metadata lists the files, a rule that waits as long as the policy is only a second sweeper.
        let retention = terms.retention.iter().map(|retention| &retention.delete_after);
        let longest = retention.chain(terms.keep_at_least.iter().map(|least| &least.value));
        let longest = longest.map(|age| age.nominal_days()).max();
        if matches!((when, longest), (When::Days(days), Some(longest)) if i64::from(days) >= longest) {
            return None;
        }
        "which is sooner than the policy does"
    };
    Some(Problem::new(
        Check::Lifecycle,
        format!("{} deletes files {when}, {harm}.", named(rule, root)),
        "Remove the rule's expiration, or narrow its prefix to leave these tables out and use `retention` for them.",
    ))
}

fn transition(rule: &LifecycleRule, root: &Location, kind: Kind) -> Option<Problem> {
    let cold = rule.moves.iter().filter(|(class, _)| *class >= Class::GlacierIr && rule.tags.is_empty());
    let (class, when) = cold.max_by_key(|(class, _)| *class)?;
    let harm = match (kind, class.is_offline()) {
        (Kind::Iceberg | Kind::Delta, true) => "A table that needs one, data or metadata, cannot be read",
        (Kind::Iceberg | Kind::Delta, false) => "Every query then pays to retrieve them, metadata included",
        (Kind::Hive, true) => "Athena then skips them without an error",
        _ => return None,
    };
    Some(Problem::new(
        Check::Lifecycle,
        format!("{} moves files to {class} {when}. {harm}.", named(rule, root)),
        format!("Filter the rule on the tag {TAG}={class}, and give these tables an `archive` section."),
    ))
}

fn versions(bucket: &Bucket, root: &Location) -> Option<Problem> {
    let name = root.bucket().filter(|_| bucket.versioned && bucket.noncurrent_days(&root.prefix(), None).is_none())?;
    Some(Problem::new(
        Check::Versioning,
        format!("Bucket {name} keeps versions and no lifecycle rule expires them all, so deleting frees no space."),
        "Add a lifecycle rule over these tables with NoncurrentVersionExpiration, no NewerNoncurrentVersions and \
         no tag or size filter. Its NoncurrentDays is how long `lakesweep undo` can still bring a file back.",
    ))
}
