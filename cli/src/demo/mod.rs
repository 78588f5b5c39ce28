//! `lakesweep demo`: builds a small lake with a month of history, and sweeps it with the real code.

mod lake;

use std::path::{Path, PathBuf};

use lakesweep_shared::context::Context;
use lakesweep_shared::report::{Tally, count, size};
use lakesweep_shared::steps::local::{self, Options};
use lakesweep_shared::{Error, Result, clock};

use crate::args::DEFAULT_POLICY;
use crate::commands::{self, sweep::sweep};
use crate::output::Answer;
use crate::render;

pub async fn run(dir: Option<PathBuf>) -> Result<Answer> {
    let fresh = || std::env::temp_dir().join(format!("lakesweep-demo-{}", &clock::new_id().to_string()[..8]));
    let dir = prepare(&dir.unwrap_or_else(fresh))?;
    let (file, warehouse) = (dir.join(DEFAULT_POLICY), dir.join("lake"));
    lake::build(&warehouse, clock::now()).await.map_err(|error| Error::request("build the demo lake", error))?;
    std::fs::write(&file, include_str!("policy.yaml")).map_err(|error| Error::request("write the policy", error))?;

    let ctx = local::context(commands::policy(&file.display().to_string()).await?).await?;
    let on_disk = || measure(&warehouse).map_err(|error| Error::request("measure the demo lake", error));
    let before = on_disk()?;
    let plan = sweep(&ctx, &Options::default()).await;
    let applied = sweep(&Context { dry_run: false, ..ctx }, &Options::default()).await;
    let after = on_disk()?;

    let show = |tally: Tally| format!("{}, {}", count(tally.files, "file"), size(tally.bytes));
    let result = if applied.is_ok() { format!("Applied. {}", applied.summary()) } else { render::run(&applied) };
    let text = format!(
        "Built a lake and a policy in {}\n\n{}\n\n{result}\nOn disk before: {}. After: {}.\n\nNext: lakesweep status --deleted -p {}",
        dir.display(),
        render::run(&plan),
        show(before),
        show(after),
        file.display(),
    );
    let mut answer = Answer { text, ..Answer::of(&applied) };
    answer.json["policy"] = file.display().to_string().into();
    Ok(answer)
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
