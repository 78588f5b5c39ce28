//! Standard output and the exit code.

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use lakesweep_shared::Error;
use lakesweep_shared::report::RunReport;
use lakesweep_shared::state::{Format, versioned};
use serde_json::{Value, json};

use crate::render;

/// What a command has to say, for people and for programs.
pub struct Answer {
    pub text: String,
    pub json: Value,
    pub ok: bool,
}

impl Answer {
    pub fn of(report: &RunReport) -> Self {
        Self { text: render::run(report), json: json!(versioned(Format::Report, report)), ok: report.is_ok() }
    }

    /// The answer of a command that sweeps nothing. It has the fields of a report, and `fields` besides.
    pub fn plain(text: String, fields: Value) -> Self {
        let mut json = json!(versioned(Format::Report, json!({"run": null, "tables": []})));
        for (key, value) in fields.as_object().into_iter().flatten() {
            json[key] = value.clone();
        }
        Self { text, json, ok: true }
    }
}

pub struct Output {
    pub json: bool,
}

impl Output {
    pub fn print(&self, answer: &Answer) -> ExitCode {
        let written = match self.json {
            true => writeln!(std::io::stdout(), "{:#}", answer.json),
            false => writeln!(std::io::stdout(), "{}", answer.text.trim_end()),
        };
        // A reader such as `head` may leave early. Any other failure has lost the report.
        let lost = written.is_err_and(|error| error.kind() != ErrorKind::BrokenPipe);
        ExitCode::from(u8::from(!answer.ok || lost))
    }

    pub fn fail(&self, error: &Error) -> ExitCode {
        eprintln!("error: {}", render::printable(&error.to_string()).trim_end());
        if self.json {
            self.print(&Answer::plain(String::new(), json!({"error": error.to_string()})));
        }
        ExitCode::from(if matches!(error, Error::Policy(_) | Error::Usage(_)) { 2 } else { 1 })
    }
}
