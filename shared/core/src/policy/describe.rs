//! A policy said back in words, so that its author can see how it was read.

use std::fmt;

use super::{Archive, DayEdge, Engine, Hold, Moment, OlderThan, Pattern, Policy, Retention, Rule};

impl fmt::Display for OlderThan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Age(age) => age.fmt(f),
            Self::Moment(Moment::Exact(instant)) => instant.fmt(f),
            Self::Moment(Moment::Civil(civil)) => civil.fmt(f),
        }
    }
}

impl fmt::Display for Retention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = self.files.as_ref().map_or("data".to_owned(), ToString::to_string);
        let edge = if self.cutoff == DayEdge::EndOfDay { ", the last day included" } else { "" };
        let depth = if self.recursive == Some(false) { ", not in subfolders" } else { "" };
        let rows = if self.rows { ", row by row" } else { "" };
        write!(f, "delete {what} after {} by {}{edge}{depth}{rows}", self.delete_after, self.basis())
    }
}

fn names(tables: &[Pattern], paths: &[String]) -> String {
    tables.iter().map(ToString::to_string).chain(paths.iter().cloned()).collect::<Vec<_>>().join(", ")
}

impl Rule {
    fn leaves_files_to_history(&self) -> bool {
        let has_history = self.formats.is_empty() || self.formats.iter().any(|kind| kind.has_history());
        has_history && (self.compact.is_some() || self.retention.as_ref().is_some_and(|own| !own.column.is_empty()))
    }

    fn actions(&self) -> Vec<String> {
        let mut actions = Vec::new();
        if let Some(snapshots) = &self.snapshots {
            let age =
                snapshots.older_than.as_ref().map_or("the table's own age".to_owned(), |age| age.value.to_string());
            let last = snapshots.keep_last.map(|last| format!(" but the last {last}")).unwrap_or_default();
            let files = if snapshots.delete_files { "" } else { ", leaving their files" };
            let owner = if snapshots.override_table { ", whatever the table asks for" } else { "" };
            actions.push(format!("expire snapshots older than {age}{last}{files}{owner}"));
        }
        if let Some(orphans) = &self.orphans {
            let age = orphans.older_than.as_ref().map_or("the default age".to_owned(), |age| age.value.to_string());
            let every = orphans.every.as_ref().map(|every| format!(" every {every}")).unwrap_or_default();
            actions.push(format!("delete orphans older than {age}{every}"));
        }
        actions.extend(self.archive.as_ref().map(ToString::to_string));
        actions.extend(self.retention.as_ref().map(ToString::to_string));
        actions.extend(self.max_drop_percent.map(|percent| format!("drop at most {percent}% of a table in one run")));
        actions.extend(self.compact.as_ref().map(ToString::to_string));
        actions.extend(
            self.delta.iter().filter(|delta| delta.safe_writers).map(|_| "commit to Delta tables on S3".to_owned()),
        );
        actions.extend(self.keep_at_least.as_ref().map(|age| format!("keep data at least {age}")));
        actions
            .extend(self.engine.map(|engine| {
                format!("use {}", if engine == Engine::Athena { "Athena" } else { "the native engine" })
            }));
        actions
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, on {}", self.name, names(&self.tables, &self.paths))?;
        if !self.except.is_empty() {
            write!(f, " except {}", names(&self.except, &[]))?;
        }
        if !self.formats.is_empty() {
            write!(f, " ({} only)", self.formats.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))?;
        }
        let actions = self.actions();
        write!(f, ": {}", if actions.is_empty() { "nothing".to_owned() } else { actions.join("; ") })
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, on {}", self.name, names(&self.tables, &self.paths))
    }
}

impl Policy {
    /// What is allowed, but may not be meant.
    pub fn warnings(&self) -> Vec<String> {
        let idle = self.rules.iter().filter(|rule| rule.actions().is_empty());
        let mut warnings: Vec<_> =
            idle.map(|rule| format!("rule `{}` has no section, so it does nothing", rule.name)).collect();
        for rule in &self.rules {
            let view = rule.archive.as_ref().and_then(Archive::warning);
            let compact =
                rule.compact.as_ref().zip(rule.archive.as_ref()).and_then(|(own, archive)| own.warning(archive));
            warnings.extend(view.into_iter().chain(compact).map(|warning| format!("rule `{}`: {warning}", rule.name)));
            let ages = rule.retention.as_ref().zip(rule.keep_at_least.as_ref());
            if ages.is_some_and(|(retention, least)| retention.delete_after.shortest_ms() < least.shortest_ms()) {
                warnings.push(format!(
                    "rule `{}` deletes sooner than its `keep_at_least`, so its tables will be refused",
                    rule.name
                ));
            }
        }
        if self.rules.iter().all(|rule| rule.snapshots.is_none()) {
            warnings.extend(self.rules.iter().filter(|rule| rule.leaves_files_to_history()).map(|rule| {
                format!(
                    "rule `{}`: no rule has a `snapshots` section, so the files that it takes out of an Iceberg or Delta \
                     table are never deleted",
                    rule.name
                )
            }));
        }
        if self.rules.is_empty() && self.leftovers.is_none() {
            warnings.push("there are no rules, so nothing will be done".to_owned());
        }
        if self.limits.allow_short_ages {
            warnings
                .push("`allow_short_ages` is on: an age under 24 hours can delete a running writer's files".to_owned());
        }
        warnings
    }
}
