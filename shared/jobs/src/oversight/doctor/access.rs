//! Missing permissions. Reads are tried. A write cannot be tried without making it, so the last run is asked.

use std::fmt::Display;

use lakesweep_core::storage::Part;
use lakesweep_core::{Error, Location, Result, Table, TableReport};
use lakesweep_engine::Context;

use super::finding::{Check, Problem};
use super::lifecycle;
use crate::oversight::bucket::Buckets;

/// Runs that were killed have no report.
const RUNS_SEARCHED: usize = 5;
const DENIALS: [&str; 6] =
    ["accessdenied", "access denied", "not authorized", "permission denied", "permission_denied", "vacuum left it"];

pub fn is_denial(cause: &str) -> bool {
    let cause = cause.to_lowercase();
    DENIALS.iter().any(|denial| cause.contains(denial))
}

/// A request that needs `right` has failed.
pub fn problem(right: &str, on: &str, error: &impl Display) -> Problem {
    let problem = match is_denial(&error.to_string()) {
        true => Problem::new(
            Check::Permission,
            format!("These credentials lack {right} on {on}."),
            format!("Allow {right} there, and look for a resource policy, key policy or boundary that denies it."),
        ),
        false => Problem::new(
            Check::Unchecked,
            format!("A request that needs {right} on {on} failed, so some checks were not made."),
            "Correct the cause, and run the doctor again.",
        ),
    };
    problem.because(error)
}

fn on_storage(right: &str, place: &Location, error: &Error) -> Problem {
    match place.bucket() {
        Some(bucket) => problem(right, &format!("bucket {bucket}"), error),
        None => problem("read permission", &place.to_string(), error),
    }
}

pub fn bucket_settings(place: &Location, error: &Error) -> Problem {
    let (versioning, lifecycle) = ("s3:GetBucketVersioning", "s3:GetLifecycleConfiguration");
    on_storage(if error.to_string().contains(versioning) { versioning } else { lifecycle }, place, error)
}

/// Something that the policy or the command names, and that could not be found.
pub fn missing(table: &TableReport) -> Problem {
    let (name, reason) = (&table.name, table.reason.clone().unwrap_or_default());
    match (is_denial(&reason), Location::parse(name)) {
        (true, Some(place)) => on_storage("s3:ListBucket", &place, &Error::Failed(reason)),
        (true, None) if !reason.starts_with("database ") => problem("the right to list tables", "a catalog", &reason),
        (true, None) => problem("glue:GetTables", "a database, without which every table is refused", &reason),
        (false, _) => Problem::new(Check::Unchecked, format!("{name}: {reason}."), "Correct the name or the cause."),
    }
}

pub async fn table(ctx: &Context, buckets: &Buckets, table: &Table) -> Vec<Problem> {
    if let Err(error) = ctx.admit(table).await {
        return vec![problem("the right to read a table's files", "its catalog", &error)];
    }
    let Some(root) = table.locations.first().filter(|root| !root.is_table_bucket()) else { return Vec::new() };
    let mut problems = Vec::new();
    let mut check =
        |right, result: Result<()>| problems.extend(result.err().map(|error| on_storage(right, root, &error)));
    let listed = ctx.storage.first_object(root, "").await;
    let sample = listed.as_ref().ok().and_then(Option::as_ref);
    let readable = sample.filter(|object| !object.class.is_some_and(|class| class.is_offline()));
    for file in
        readable.map(|object| root.join(&object.key)).into_iter().chain(table.metadata_file().and_then(Location::parse))
    {
        check("s3:GetObject", ctx.storage.get(&file, Some(0..1)).await.map(drop));
    }
    let archives = !root.is_local() && ctx.policy.terms(table).archive.is_some();
    if let Some((tiers, object)) = ctx.storage.tiers().zip(sample).filter(|_| archives) {
        check("s3:GetObjectTagging", tiers.tags(&root.join(&object.key)).await.map(drop));
    }
    check("s3:ListBucket", listed.map(drop));
    let versioned = buckets.of(root).await.is_ok_and(|bucket| bucket.versioned);
    if let Some(versions) = ctx.storage.versions(root).filter(|_| versioned) {
        check("s3:ListBucketVersions", versions.list_versions(root, "", None).await.map(drop));
    }
    problems
}

pub async fn state(ctx: &Context, buckets: &Buckets) -> Vec<Problem> {
    let root = &ctx.state.root;
    let listed = ctx.storage.list(root, Part::directly_in("")).await;
    let mut problems = Vec::from_iter(listed.err().map(|error| on_storage("s3:ListBucket", root, &error)));
    match buckets.of(root).await {
        Ok(bucket) => problems.extend(lifecycle::state(&bucket, root)),
        Err(error) => problems.push(bucket_settings(root, &error)),
    }
    problems
}

/// The denials that the last run met, under its own credentials, each with its table.
pub async fn last_run(ctx: &Context) -> Vec<(Option<String>, Problem)> {
    // A denied listing has been reported with the state.
    for run in ctx.state.runs().await.unwrap_or_default().iter().take(RUNS_SEARCHED) {
        let report = match ctx.state.report(run).await {
            Ok(Some(report)) => report,
            Ok(None) => continue,
            Err(error) => return vec![(None, on_storage("s3:GetObject", &ctx.state.root, &error))],
        };
        let tables = report
            .tables
            .iter()
            .flat_map(|table| table.reason.iter().chain(&table.notes).map(|said| (Some(table.name.clone()), said)));
        let said = report.error.iter().chain(&report.warnings).map(|said| (None, said)).chain(tables);
        return said.filter(|(_, said)| is_denial(said)).map(|(table, said)| (table, denied(run, said))).collect();
    }
    Vec::new()
}

/// The words such as `s3:GetObject` in a message.
pub fn rights_named(said: &str) -> impl Iterator<Item = &str> {
    let is_right = |word: &&str| {
        word.split_once(':').is_some_and(|(service, action)| {
            let known = ["s3", "glue", "athena", "kms", "lakeformation", "states", "s3tables", "secretsmanager", "sts"]
                .contains(&service);
            known && action.starts_with(|c: char| c.is_ascii_uppercase())
        })
    };
    said.split(|c: char| !c.is_ascii_alphanumeric() && c != ':').filter(is_right).map(|word| word.trim_end_matches(':'))
}

fn denied(run: &str, said: &str) -> Problem {
    // A cause may name an operation, where our own words at either end name the right.
    let right =
        ["s3:DeleteObject"].into_iter().find(|right| said.contains(right)).or_else(|| rights_named(said).next());
    let right = right.unwrap_or("a request");
    Problem::new(
        Check::Permission,
        format!("The last run, {run}, was denied {right}."),
        "Grant it to whoever runs lakesweep. With the Terraform module, see that `databases`, `buckets` and \
         `kms_key_arns` cover the table, and that the bucket's policy admits `role_arns`.",
    )
    .because(said)
}
