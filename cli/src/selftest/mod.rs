//! `lakesweep selftest`: proves in the user's own account what our tests can only show on emulators.

mod lake;
mod tables;
mod trial;

use std::collections::BTreeSet;

use lakesweep_shared::policy::{CatalogChoice, Server};
use lakesweep_shared::selftest::{Check, Job, Scratch, Verdict, contract};
use lakesweep_shared::{Error, Location, Result, clock, count};
use serde_json::json;

use self::lake::Lake;
use self::trial::{Trial, title};
use crate::output::Answer;
use crate::progress::Progress;
use crate::render::printable;

const JOBS: [Job; 9] = [
    Job::Expiry,
    Job::Athena,
    Job::Vacuum,
    Job::Retention,
    Job::Partitions,
    Job::Folder,
    Job::Compaction,
    Job::Archive,
    Job::Erasure,
];

#[derive(clap::Args)]
pub struct Args {
    /// The bucket for the scratch tables, or an s3:// URI of a folder in it
    #[arg(long, value_name = "NAME")]
    bucket: String,
    /// The database for them [default: a temporary catalog on this machine]
    #[arg(long, value_name = "NAME")]
    database: Option<String>,
    /// The catalog of that database, written as in a policy [default: Glue]
    #[arg(long, value_name = "YAML", requires = "database")]
    catalog: Option<String>,
    /// Run the jobs through this deployed state machine, with its roles
    #[arg(long, value_name = "ARN", requires = "database")]
    state_machine: Option<String>,
    /// That deployment's state, to try an erasure too. It needs allow_erasure, and leaves a certificate there
    #[arg(long, value_name = "URI", requires = "state_machine")]
    state: Option<String>,
    /// Also try `engine: athena`, in this workgroup. A deployment uses its own
    #[arg(long, value_name = "NAME", requires = "database", conflicts_with = "state_machine")]
    workgroup: Option<String>,
}

fn on_s3(place: &str) -> Result<Location> {
    let uri = if place.contains("://") { place.to_owned() } else { format!("s3://{place}") };
    let at = Location::parse(&uri).filter(|at| at.bucket().is_some_and(|bucket| !bucket.is_empty()));
    at.ok_or_else(|| Error::Usage(format!("`{place}` is neither a bucket nor an s3:// URI")))
}

impl Args {
    fn why_not(&self, lake: &Lake, job: Job) -> Option<&'static str> {
        match job {
            Job::Partitions if self.database.is_none() => Some("it needs --database"),
            Job::Partitions | Job::Athena
                if self.database.is_some() && !matches!(lake.server(), Some(Server::Glue)) =>
            {
                Some("it needs a Glue catalog")
            }
            Job::Expiry | Job::Archive | Job::Erasure if lake.is_in_table_bucket(job) => {
                Some("S3 Tables lets nobody list or delete a table's files")
            }
            Job::Athena if self.workgroup.is_none() && self.state_machine.is_none() => Some("it needs --workgroup"),
            Job::Erasure if self.state_machine.is_some() && self.state.is_none() => Some("it needs --state"),
            _ => None,
        }
    }
}

async fn try_jobs(args: &Args, lake: &mut Lake, state: Location) -> Vec<Check> {
    let (mut checks, mut made) = (Vec::new(), Vec::new());
    // Through a deployment, only its roles need the right to commit.
    if args.state_machine.is_none() {
        checks.push(Check::of(title(Job::Contract), None, lake.try_catalog().await));
    }
    for job in JOBS {
        match args.why_not(lake, job) {
            Some(why) => checks.push(Check::new(title(job), Verdict::Skipped, why)),
            None => match lake.make(job).await {
                Ok(()) => made.push(job),
                failed => checks.push(Check::of(title(job), None, failed)),
            },
        }
    }
    let trial = Trial { lake, state, machine: args.state_machine.as_deref(), workgroup: args.workgroup.as_deref() };
    let judged = async {
        lake.wait_until_files_have_an_age().await?;
        trial.run_all(&made).await
    };
    checks.extend(judged.await.unwrap_or_else(|error| vec![Check::of("run the jobs", None, Err(error))]));
    checks
}

pub async fn run(args: Args) -> Result<Answer> {
    let scratch = Scratch {
        id: clock::new_id().simple().to_string()[..12].to_owned(),
        under: on_s3(&args.bucket)?,
        database: args.database.as_deref().map_or("scratch".to_owned(), |name| {
            if args.catalog.is_some() { name.to_owned() } else { name.to_lowercase() }
        }),
        jobs: JOBS.to_vec(),
    };
    scratch.selection()?;
    let root = scratch.root();
    let state = args.state.as_deref().map_or_else(|| Ok(root.join("state")), on_s3)?;
    let catalog =
        args.database.as_ref().map(|_| CatalogChoice::to_json(args.catalog.as_deref().unwrap_or("{type: glue}")));
    let mut lake = Lake::new(scratch, catalog.transpose()?).await?;
    eprintln!("{}", printable(&format!("Working in {root}, on tables named {}*", lake.scratch.start_of_names())));
    let _progress = Progress::start("testing");

    let mut checks = contract::run(&lake.storage, &root.join("contract")).await;
    let has_written = !checks[0].has_failed();
    let catalog = lake.check_catalog().await;
    if checks.iter().take(contract::ESSENTIAL).chain(&catalog).any(Check::has_failed) {
        checks.extend(catalog);
        checks.push(Check::new("the jobs", Verdict::Skipped, "they need what has failed above"));
    } else {
        checks.extend(catalog);
        checks.extend(try_jobs(&args, &mut lake, state).await);
    }
    if has_written {
        checks.extend(lake.remove().await);
    }
    Ok(answer(&root, &checks))
}

fn answer(root: &Location, checks: &[Check]) -> Answer {
    let line = |check: &Check| {
        let status = format!("{:?}", check.status).to_lowercase();
        format!("{status:8} {:20} {}", check.name, check.detail.as_deref().unwrap_or_default()).trim_end().to_owned()
    };
    let missing: BTreeSet<_> = checks.iter().flat_map(|check| &check.missing_rights).map(String::as_str).collect();
    let failed = checks.iter().filter(|check| check.has_failed()).count() as u64;
    let mut lines: Vec<_> = checks.iter().map(line).chain([String::new()]).collect();
    lines.extend(
        (!missing.is_empty()).then(|| format!("Missing rights: {}", Vec::from_iter(missing.clone()).join(", "))),
    );
    lines.push(if failed == 0 { "No check failed.".to_owned() } else { format!("{} failed.", count(failed, "check")) });
    let fields = json!({"ok": failed == 0, "location": root, "checks": checks, "missing_rights": missing});
    Answer { ok: failed == 0, ..Answer::plain(printable(&lines.join("\n")), fields) }
}
