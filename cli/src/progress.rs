//! Progress on standard error. Nothing is drawn unless that is a terminal.

use std::fmt::Write;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressState, ProgressStyle};
use lakesweep_shared::TableReport;
use lakesweep_shared::progress::so_far;
use lakesweep_shared::steps::local::Watcher;

use crate::render::printable;

pub struct Progress(ProgressBar);

impl Progress {
    pub fn start(message: &str) -> Self {
        let progress = Self(ProgressBar::new_spinner().with_message(message.to_owned()));
        progress.style("{spinner} {elapsed} {work}{wide_msg}");
        if !progress.0.is_hidden() {
            progress.0.enable_steady_tick(Duration::from_millis(100));
        }
        progress
    }

    fn style(&self, template: &str) {
        if let Ok(style) = ProgressStyle::with_template(template) {
            let work = |_: &ProgressState, line: &mut dyn Write| {
                let done = so_far();
                if !done.is_empty() {
                    write!(line, "{done}: ").ok();
                }
            };
            self.0.set_style(style.with_key("work", work));
        }
    }
}

impl Watcher for Progress {
    fn found(&self, tables: usize) {
        self.0.set_length(tables as u64);
        self.style("{spinner} {elapsed} {bar:24} {pos}/{len} {work}{wide_msg}");
    }

    fn began(&self, table: &str) {
        self.0.set_message(printable(table));
    }

    fn finished(&self, _table: &TableReport) {
        self.0.inc(1);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
