//! The commands and their flags.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use lakesweep_shared::policy::{Moment, Pattern};
use lakesweep_shared::storage::Speed;

use crate::commands::{audit, doctor, erase, repair, switch, undo};
use crate::selftest;

pub const DEFAULT_POLICY: &str = "lakesweep.yaml";

/// Data retention for lakehouses, from one policy file.
#[derive(Parser)]
#[command(
    name = "lakesweep",
    version,
    after_help = "Exit codes: 0, no table was refused or failed. 1, some were, and the others were still done. \
                  2, bad usage or policy, and nothing was touched."
)]
pub struct Cli {
    /// Print one JSON document, and nothing else, on standard output
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Build a small local lake and a policy, then plan and apply it
    Demo {
        /// A new or empty folder [default: a new temporary one]
        dir: Option<PathBuf>,
    },
    /// Write a starter policy from the catalog
    Init(Init),
    /// Validate a policy, without reading the catalog or the lake
    Check(Check),
    /// Show what would go and what stays, and why. Changes nothing
    Plan(Plan),
    /// Plan, ask, and apply
    Apply(Apply),
    /// Bring back the archived files that a range of dates needs
    Restore(Restore),
    /// Start a run of the deployed state machine, and follow it
    Start(Start),
    /// Show past runs
    Status(Status),
    /// Remove people's rows from tables and from all their history, and prove it
    Erase(erase::Args),
    /// Find the missing and cut files of tables, and bring them back or go on without them
    Repair(repair::Args),
    /// Bring back what the retention steps of a run dropped, or what a repair gave up
    Undo(undo::Args),
    /// Stop all deletion, also in runs that are under way
    Stop(switch::Stop),
    /// Let deletion go on after a stop
    Resume(Place),
    /// Show the oldest data that is still stored, and whether it is overdue. Changes nothing
    Audit(audit::Args),
    /// Find set-ups that lose data or keep it too long. Changes nothing
    Doctor(doctor::Args),
    /// Run every job on scratch tables in your own account, and name each right that is missing
    Selftest(selftest::Args),
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct PolicyFile {
    /// The policy: a local file or an s3:// URI
    #[arg(short, long, value_name = "FILE", env = "LAKESWEEP_POLICY", default_value = DEFAULT_POLICY)]
    pub policy: String,
}

/// Where `state` is.
#[derive(Args)]
pub struct Place {
    #[command(flatten)]
    pub file: PolicyFile,
    /// The state folder, in place of the policy's
    #[arg(long, value_name = "URI", env = "LAKESWEEP_STATE")]
    pub state: Option<String>,
}

#[derive(Args)]
pub struct Init {
    /// Where to write the policy. An existing file is never replaced
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_POLICY)]
    pub policy: PathBuf,
    /// Read this SQLite catalog instead of Glue
    #[arg(long, value_name = "FILE")]
    pub sqlite: Option<String>,
    /// Read this catalog instead of Glue, written as in a policy: '{type: rest, uri: https://…}'
    #[arg(long, value_name = "YAML", conflicts_with = "sqlite")]
    pub catalog: Option<String>,
    /// Where the journal and the reports go [default: lakesweep-state, beside the policy]
    #[arg(long, value_name = "URI")]
    pub state: Option<String>,
}

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    pub file: PolicyFile,
    /// The policy, in place of --policy
    #[arg(value_name = "FILE")]
    pub named: Option<String>,
}

#[derive(Args)]
pub struct Scope {
    #[command(flatten)]
    pub file: PolicyFile,
    /// Only the tables and paths that match; `*` crosses `.` and `/`. May be repeated
    #[arg(long, value_name = "GLOB", num_args = 1..)]
    pub tables: Vec<Pattern>,
}

#[derive(Args)]
pub struct Plan {
    #[command(flatten)]
    pub scope: Scope,
    /// Plan as if it were this date or time
    #[arg(long, value_name = "DATE")]
    pub as_of: Option<Moment>,
    /// Save every file, snapshot and partition that would go, for `apply --plan` or `start --plan`
    #[arg(long, value_name = "FILE", conflicts_with = "as_of")]
    pub out: Option<PathBuf>,
    /// Also write the report as a web page
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
}

#[derive(Args)]
pub struct Apply {
    #[command(flatten)]
    pub scope: Scope,
    /// Do not ask
    #[arg(short, long)]
    pub yes: bool,
    /// Do only what this saved plan lists and what is still due, whatever its size
    #[arg(long, value_name = "FILE")]
    pub plan: Option<String>,
    /// Save the place in `state` and resume from it this often, as a function does before its time-out
    #[arg(long, value_name = "MILLISECONDS", hide_short_help = true)]
    pub step_ms: Option<u64>,
    /// Also write the report as a web page
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
}

#[derive(Args)]
pub struct Restore {
    #[command(flatten)]
    pub file: PolicyFile,
    /// The table, or the `paths` entry
    #[arg(long, alias = "tables", value_name = "NAME")]
    pub table: Pattern,
    /// The first date or time of the range
    #[arg(long, value_name = "DATE")]
    pub from: Moment,
    /// The last date or time of the range [default: now]
    #[arg(long, value_name = "DATE")]
    pub to: Option<Moment>,
    /// How many days the readable copies last
    #[arg(long, value_name = "N", default_value_t = 7, value_parser = clap::value_parser!(u16).range(1..=3650))]
    pub days: u16,
    /// standard, bulk (slower and cheaper) or expedited (not for Deep Archive)
    #[arg(long, default_value = "standard", value_parser = speed)]
    pub speed: Speed,
    /// List the files, the cost and the time, and ask for nothing
    #[arg(long, conflicts_with = "wait")]
    pub dry_run: bool,
    /// Return only once the range can be read
    #[arg(long)]
    pub wait: bool,
    /// Do not ask
    #[arg(short, long)]
    pub yes: bool,
}

fn speed(name: &str) -> Result<Speed, &'static str> {
    match name.to_lowercase().as_str() {
        "standard" => Ok(Speed::Standard),
        "bulk" => Ok(Speed::Bulk),
        "expedited" => Ok(Speed::Expedited),
        _ => Err("use standard, bulk or expedited"),
    }
}

#[derive(Args)]
pub struct Start {
    /// The state machine, as the Terraform module outputs it
    #[arg(long, value_name = "ARN", env = "LAKESWEEP_STATE_MACHINE")]
    pub state_machine: String,
    /// Only this database. May be repeated
    #[arg(long, value_name = "NAME")]
    pub database: Vec<String>,
    /// Only the tables and paths that match. May be repeated
    #[arg(long, value_name = "GLOB", num_args = 1..)]
    pub tables: Vec<Pattern>,
    /// Report what would go, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Return once the run has started
    #[arg(long)]
    pub no_wait: bool,
    /// Do only what this saved plan lists and what is still due, whatever its size
    #[arg(long, value_name = "FILE")]
    pub plan: Option<String>,
    /// Bring back what the retention steps of this run dropped, with the deployment's rights
    #[arg(long, value_name = "RUN", conflicts_with = "plan")]
    pub undo: Option<String>,
    /// With --undo: restore what is left, even if some files are gone for good
    #[arg(long, requires = "undo")]
    pub partial: bool,
    /// With --undo: restore even where rows may be doubled, or may have been deleted on purpose since
    #[arg(long, requires = "undo")]
    pub force: bool,
    #[command(flatten)]
    pub place: Place,
}

#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    pub place: Place,
    /// A run's id [default: the latest, with a list of those before it]
    pub run: Option<String>,
    /// Also list what became of each object
    #[arg(long)]
    pub deleted: bool,
    /// How many runs to list
    #[arg(long, value_name = "N", default_value_t = 10)]
    pub last: usize,
    /// Also write the report as a web page
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
}
