//! What the policy asks for one table, once all its rules are combined.

use std::fmt;
use std::ops::Deref;

use super::{Age, Archive, Compact, Engine, Hold, Orphans, Pattern, Policy, Retention, Rule, Snapshots};
use crate::catalog::Table;
use crate::storage::Location;

/// A section, with the name of the rule that it came from.
#[derive(Clone, Debug)]
pub struct Section<T> {
    pub rule: String,
    pub value: T,
}

impl<T> Deref for Section<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

/// The share of a table's bytes that one run may drop.
#[derive(Clone, Debug)]
pub struct DropLimit {
    pub percent: f64,
    /// `None` for that of `limits`.
    rule: Option<String>,
}

impl fmt::Display for DropLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.rule {
            Some(rule) => write!(f, "the `max_drop_percent` of rule `{rule}` is {}", self.percent),
            None => write!(f, "`limits.max_drop_percent` is {}", self.percent),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Terms {
    /// The names of the rules that match, in order.
    pub rules: Vec<String>,
    pub engine: Engine,
    pub snapshots: Option<Section<Snapshots>>,
    pub orphans: Option<Section<Orphans>>,
    pub retention: Option<Section<Retention>>,
    pub archive: Option<Section<Archive>>,
    pub compact: Option<Section<Compact>>,
    pub safe_delta_writers: bool,
    /// Every minimum that covers the table: a later one does not replace an earlier one.
    pub keep_at_least: Vec<Section<Age>>,
}

impl Terms {
    /// The `retention` section, if it also takes single rows.
    pub fn row_retention(&self) -> Option<&Retention> {
        self.retention.as_deref().filter(|retention| retention.rows)
    }

    pub fn rewrites(&self) -> bool {
        self.compact.is_some() || self.row_retention().is_some()
    }

    pub fn sweeps(&self) -> bool {
        self.snapshots.is_some() || self.orphans.is_some()
    }
}

pub(super) fn any_match(patterns: &[Pattern], name: &str) -> bool {
    patterns.iter().any(|pattern| pattern.matches(name))
}

fn any_overlap(paths: &[String], place: &Location) -> bool {
    let place = place.canonical();
    let mut paths = paths.iter().filter_map(|path| Location::parse(path)).map(|path| path.canonical());
    paths.any(|path| path.contains(&place) || place.contains(&path))
}

impl Rule {
    pub fn covers(&self, table: &Table) -> bool {
        let named = match &table.entry {
            Some(entry) => {
                self.tables.iter().any(|own| own.is_for(entry.catalog.as_deref()) && own.matches(&table.name))
            }
            None => self.paths.contains(&table.name),
        };
        named
            && !any_match(&self.except, &table.name)
            && (self.formats.is_empty() || self.formats.contains(&table.kind))
    }

    fn section<T: Clone>(&self, value: &Option<T>) -> Option<Section<T>> {
        value.clone().map(|value| Section { rule: self.name.clone(), value })
    }
}

impl Policy {
    pub fn terms(&self, table: &Table) -> Terms {
        let mut terms = Terms::default();
        for rule in self.rules.iter().filter(|rule| rule.covers(table)) {
            terms.rules.push(rule.name.clone());
            terms.engine = rule.engine.unwrap_or(terms.engine);
            terms.snapshots = rule.section(&rule.snapshots).or(terms.snapshots);
            terms.orphans = rule.section(&rule.orphans).or(terms.orphans);
            terms.retention = rule.section(&rule.retention).or(terms.retention);
            terms.archive = rule.section(&rule.archive).or(terms.archive);
            terms.compact = rule.section(&rule.compact).or(terms.compact);
            terms.safe_delta_writers = rule.delta.as_ref().map_or(terms.safe_delta_writers, |delta| delta.safe_writers);
            terms.keep_at_least.extend(rule.section(&rule.keep_at_least));
        }
        terms
    }

    /// A limit was chosen for one `retention`, so it does not outlive a later rule's.
    pub fn drop_limit(&self, table: &Table) -> DropLimit {
        let mut rules = self.rules.iter().rev().filter(|rule| rule.covers(table));
        match rules.find(|rule| rule.max_drop_percent.is_some() || rule.retention.is_some()) {
            Some(Rule { max_drop_percent: Some(percent), name, .. }) => {
                DropLimit { percent: *percent, rule: Some(name.clone()) }
            }
            _ => DropLimit { percent: self.limits.max_drop_percent, rule: None },
        }
    }

    /// The first hold that names the table, or a path at, above or below `place`.
    pub fn hold_on(&self, name: &str, place: Option<&Location>) -> Option<&Hold> {
        let held = |hold: &&Hold| {
            any_match(&hold.tables, name)
                || place.is_some_and(|place| !hold.paths.is_empty() && any_overlap(&hold.paths, place))
        };
        self.holds.iter().find(held)
    }
}
