//! `lakesweep completions`.

use clap::CommandFactory;
use clap_complete::Shell;
use serde_json::json;

use crate::args::Cli;
use crate::output::Answer;

pub fn run(shell: Shell) -> Answer {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "lakesweep", &mut script);
    let script = String::from_utf8_lossy(&script).into_owned();
    Answer::plain(script.clone(), json!({"script": script}))
}
