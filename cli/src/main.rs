//! The `lakesweep` command: arguments, rendering and exit codes. The work is done by `lakesweep-shared`.

mod args;
mod commands;
mod demo;
mod output;
mod progress;
mod render;
mod sample;
mod selftest;

use std::process::ExitCode;

use clap::Parser;
use lakesweep_shared::{Error, Result};
use tracing_subscriber::EnvFilter;

use crate::args::{Cli, Command};
use crate::output::{Answer, Output};

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() && std::env::args_os().any(|arg| arg == "--json") => {
            let message = error.to_string();
            return Output { json: true }.fail(&Error::Usage(message.trim_start_matches("error: ").to_owned()));
        }
        Err(error) => error.exit(),
    };
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("lakesweep=warn"));
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_env_filter(filter).init();
    let output = Output { json: cli.json };
    let runtime = lakesweep_shared::workers::runtime().map_err(|error| Error::request("start", error));
    match runtime.and_then(|runtime| runtime.block_on(run(cli.command))) {
        Ok(answer) => output.print(&answer),
        Err(error) => output.fail(&error),
    }
}

async fn run(command: Command) -> Result<Answer> {
    match command {
        Command::Demo { dir } => demo::run(dir).await,
        Command::Init(args) => commands::init::run(args).await,
        Command::Check(args) => commands::check::run(args).await,
        Command::Plan(args) => commands::sweep::plan(args).await,
        Command::Apply(args) => commands::sweep::apply(args).await,
        Command::Restore(args) => commands::restore::run(args).await,
        Command::Start(args) => commands::start::run(args).await,
        Command::Status(args) => commands::status::run(args).await,
        Command::Erase(args) => commands::erase::run(args).await,
        Command::Repair(args) => commands::repair::run(args).await,
        Command::Undo(args) => commands::undo::run(args).await,
        Command::Stop(args) => commands::switch::set(&args.place, true, args.reason).await,
        Command::Resume(place) => commands::switch::set(&place, false, None).await,
        Command::Audit(args) => commands::audit::run(args).await,
        Command::Doctor(args) => commands::doctor::run(args).await,
        Command::Selftest(args) => selftest::run(args).await,
        Command::Completions { shell } => Ok(commands::completions::run(shell)),
    }
}
