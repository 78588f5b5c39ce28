//! The scratch tables of one self-test. Their names and their policy follow from an id, so an execution's input can
//! never turn that policy on other tables.

use lakesweep_core::catalog::Entry;
use lakesweep_core::policy::{Engine, Policy, Rule, Source};
use lakesweep_core::{Error, Location, Result, clock};
use lakesweep_engine::state::check_id;
use lakesweep_jobs::discover::Selection;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Retention takes what is older, and archiving tags it.
pub const KEPT_DAYS: i64 = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Job {
    Expiry,
    Athena,
    Vacuum,
    Retention,
    Partitions,
    Folder,
    Compaction,
    Erasure,
    Archive,
    /// Takes the tags of [`Job::Archive`] back.
    Unarchive,
    /// No rule covers its table, on which the catalog is tried.
    Contract,
}

impl Job {
    /// What its table is called.
    pub fn table(self) -> &'static str {
        match self {
            Self::Expiry => "expiry",
            Self::Athena => "athena",
            Self::Vacuum => "vacuum",
            Self::Retention => "retention",
            Self::Partitions => "partitions",
            Self::Folder => "folder",
            Self::Compaction => "compaction",
            Self::Erasure => "erasure",
            Self::Archive | Self::Unarchive => "archive",
            Self::Contract => "contract",
        }
    }

    pub fn is_in_catalog(self) -> bool {
        !matches!(self, Self::Vacuum | Self::Folder)
    }

    fn sections(self) -> Option<Value> {
        let age = format!("{KEPT_DAYS}d");
        let (snapshots, orphans) = (json!({"older_than": "0s", "override_table": true}), json!({"older_than": "0s"}));
        Some(match self {
            Self::Expiry | Self::Vacuum | Self::Erasure => json!({"snapshots": snapshots, "orphans": orphans}),
            Self::Athena => {
                json!({"engine": "athena", "snapshots": {"older_than": "1s"}, "orphans": {"older_than": "1s"}})
            }
            Self::Retention | Self::Partitions => json!({"retention": {"column": "day", "delete_after": age}}),
            Self::Folder => json!({"retention": {"layout": "day=%Y-%m-%d", "delete_after": age}}),
            Self::Compaction => json!({"compact": {}}),
            Self::Archive => json!({"archive": {"column": "day", "tiers": [{"after": age, "class": "STANDARD_IA"}]}}),
            Self::Unarchive | Self::Contract => return None,
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scratch {
    pub id: String,
    /// The folder in which its own is made.
    pub under: Location,
    pub database: String,
    pub jobs: Vec<Job>,
}

impl Scratch {
    pub fn root(&self) -> Location {
        self.under.join(&format!("lakesweep-selftest-{}", self.id))
    }

    pub fn location(&self, job: Job) -> Location {
        self.root().join(job.table())
    }

    pub fn start_of_names(&self) -> String {
        format!("lakesweep_selftest_{}_", self.id)
    }

    pub fn entry(&self, job: Job) -> Entry {
        Entry { database: self.database.clone(), table: self.start_of_names() + job.table(), ..Entry::default() }
    }

    /// What a report calls the job's table.
    pub fn name(&self, job: Job) -> String {
        let Entry { database, table, .. } = self.entry(job);
        if job.is_in_catalog() { format!("{database}.{table}") } else { self.location(job).to_string() }
    }

    pub fn selection(&self) -> Result<Selection> {
        check_id("self-test", &self.id)?;
        if self.jobs.is_empty() || format!("{}{}", self.database, self.under).contains(['*', '?', '[', '{']) {
            return Err(Error::Usage("a self-test needs a job, and a bucket and a database with no wildcard".into()));
        }
        let patterns = self.jobs.iter().map(|job| self.name(*job).parse().map_err(Error::Usage));
        patterns.collect::<Result<_>>().map(Selection)
    }

    pub fn policy(&self, catalog: Value, state: &Location) -> Result<Policy> {
        let rule = |job: &Job| {
            let mut rule = job.sections()?;
            rule["name"] = format!("selftest-{}", job.table()).into();
            rule[if job.is_in_catalog() { "tables" } else { "paths" }] = json!([self.name(*job)]);
            Some(rule)
        };
        let rules: Vec<_> = self.jobs.iter().filter_map(rule).collect();
        let limits = json!({"allow_short_ages": true, "max_drop_percent": 100});
        let document = json!({"version": 1, "catalog": catalog, "state": state, "limits": limits, "rules": rules});
        let source = Source { name: "the self-test's policy", folder: None, state: None };
        Policy::parse(document.to_string().as_bytes(), &source, clock::now())
    }

    /// A deployment's policy with these tables' rules in place of its own. Jobs that it has no use for, and so no
    /// rights, get no rule. Its holds stay, and so do its paths, whose files must still be known.
    pub fn in_place_of(&self, deployed: &Policy) -> Result<Policy> {
        let rewrites = |rule: &Rule| rule.compact.is_some() || rule.retention.as_ref().is_some_and(|own| own.rows);
        let is_used = |job: &&Job| match job {
            Job::Athena => deployed.rules.iter().any(|rule| rule.engine == Some(Engine::Athena)),
            Job::Compaction => deployed.rules.iter().any(rewrites),
            _ => true,
        };
        let used = Self { jobs: self.jobs.iter().filter(is_used).copied().collect(), ..self.clone() };
        let Policy { mut rules, limits, .. } = used.policy(json!({"type": "glue"}), &deployed.state)?;
        let paths = deployed.rules.iter().flat_map(|rule| rule.paths.clone()).collect();
        rules.push(Rule { name: "selftest-others".into(), paths, ..Rule::default() });
        Ok(Policy { rules, limits, ..deployed.clone() })
    }
}
