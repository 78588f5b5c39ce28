//! `lakesweep demo`: builds a small lake with a month of history, and sweeps it with the real code.

mod lake;
#[cfg(test)]
mod table_contract;

use std::path::{Path, PathBuf};

use lakesweep_shared::discover::Selection;
use lakesweep_shared::policy::Policy;
use lakesweep_shared::report::{RunReport, size};
use lakesweep_shared::steps::local::{self, Options};
use lakesweep_shared::{Context, Error, Result, Tally, clock, count, repair};
use serde_json::json;

use crate::args::DEFAULT_POLICY;
use crate::commands::sweep::sweep;
use crate::output::Answer;
use crate::{commands, render};

pub async fn run(dir: Option<PathBuf>) -> Result<Answer> {
    let fresh = || std::env::temp_dir().join(format!("lakesweep-demo-{}", &clock::new_id().to_string()[..8]));
    let dir = prepare(&dir.unwrap_or_else(fresh))?;
    let (file, warehouse) = (dir.join(DEFAULT_POLICY), dir.join("lake"));
    let list = lake::build(&warehouse, clock::now())
        .await
        .map_err(|error| Error::request("build the demo lake", error.to_string()))?;
    std::fs::write(&file, include_str!("policy.yaml")).map_err(|error| Error::request("write the policy", error))?;

    let policy = commands::policy(&file.display().to_string()).await?;
    let repaired = break_and_repair(policy.clone(), &list).await?;
    let ctx = local::context(policy).await?;
    let on_disk = || measure(&warehouse).map_err(|error| Error::request("measure the demo lake", error));
    let before = on_disk()?;
    let plan = sweep(&ctx, &Options::default()).await;
    let applied = sweep(&Context { dry_run: false, ..ctx }, &Options::default()).await;
    let after = on_disk()?;

    let show = |tally: Tally| format!("{}, {}", count(tally.files, "file"), size(tally.bytes));
    let result = if applied.is_ok() { format!("Applied. {}", applied.summary()) } else { render::run(&applied) };
    let text = format!(
        "Built a lake and a policy in {}\n\n{}\n\n{}\n\n{result}\nOn disk before: {}. After: {}.\n\nNext: lakesweep status --deleted -p {}",
        dir.display(),
        describe_repair(&repaired),
        render::run(&plan),
        show(before),
        show(after),
        file.display(),
    );
    let mut answer = Answer { text, ..Answer::of(&applied) };
    (answer.ok, answer.json["repair"]) = (answer.ok && repaired.is_ok(), json!(repaired.tables));
    answer.json["policy"] = file.display().to_string().into();
    Ok(answer)
}

async fn break_and_repair(policy: Policy, list: &Path) -> Result<RunReport> {
    #[allow(clippy::disallowed_methods)]
    std::fs::remove_file(list).map_err(|error| Error::request("break a demo table", error))?;
    let selection = Selection(vec!["analytics.users".parse().map_err(Error::Usage)?]);
    let own_run = Context { dry_run: false, ..local::context(policy).await? };
    repair::run(&own_run, &repair::Options { selection, ..repair::Options::default() }).await
}

fn describe_repair(report: &RunReport) -> String {
    let title = "A careless clean-up has broken a table: lakesweep repair --tables analytics.users";
    let lines = report.tables.iter().filter_map(|table| table.repair.as_ref()).flat_map(render::damage::repair);
    if report.is_ok() {
        render::printable(&[title.to_owned()].into_iter().chain(lines).collect::<Vec<_>>().join("\n"))
    } else {
        render::run(report)
    }
}

/// The demo deletes files, so it works only in a folder where everything is its own.
fn prepare(dir: &Path) -> Result<PathBuf> {
    let unusable = |error| Error::Usage(format!("cannot use {}: {error}", dir.display()));
    std::fs::create_dir_all(dir).map_err(unusable)?;
    if std::fs::read_dir(dir).map_err(unusable)?.next().is_some() {
        return Err(Error::Usage(format!("{} is not empty; name a new folder, or none", dir.display())));
    }
    dir.canonicalize().map_err(unusable)
}

fn measure(folder: &Path) -> std::io::Result<Tally> {
    let mut total = Tally::default();
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        let facts = entry.metadata()?;
        total += if facts.is_dir() { measure(&entry.path())? } else { Tally::one(facts.len()) };
    }
    Ok(total)
}
