//! The checks that span several keys.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_saphyr::Spanned;

use super::parse::{Problem, Source};
use super::{CatalogChoice, CatalogKeys, DAY_MS, Document, Engine, Hold, OlderThan, Pattern, Policy, Rule, Server};
use crate::storage::Location;

fn line<T>(value: &Spanned<T>) -> Option<u64> {
    Some(value.referenced.line())
}

pub(super) fn policy(document: Document, source: &Source, now: Timestamp) -> Result<Policy, Problem> {
    if let Some(limits) =
        document.limits.as_ref().filter(|limits| !(0.0..=100.0).contains(&limits.value.max_drop_percent))
    {
        return Err(Problem(line(limits), "`max_drop_percent` must be between 0 and 100".into()));
    }
    if let Some(limits) =
        document.limits.as_ref().filter(|limits| !(1 << 20..=8 << 30).contains(&limits.value.task_size.0))
    {
        return Err(Problem(line(limits), "`task_size` must be between 1MB and 8GB".into()));
    }
    if let Some(prices) = &document.prices {
        let mut amounts = prices
            .value
            .values()
            .flat_map(|price| [price.gb_month, price.retrieval_gb, price.transition_1000])
            .flatten();
        if amounts.any(|amount| !(0.0..1000.0).contains(&amount)) {
            return Err(Problem(line(prices), "a price must be a number of dollars from 0 to 1000".into()));
        }
    }
    let mut policy = Policy {
        catalog: document.catalog.map(|keys| catalog(&keys, source)).transpose()?,
        catalogs: catalogs(document.catalogs.unwrap_or_default(), source)?,
        state: state(document.state, source)?,
        timezone: document.timezone,
        limits: document.limits.map(|limits| limits.value).unwrap_or_default(),
        athena: document.athena.unwrap_or_default(),
        prices: document.prices.map(|prices| prices.value).unwrap_or_default(),
        rules: Vec::new(),
        holds: Vec::new(),
        leftovers: None,
    };
    if policy.athena.max_rounds == 0 {
        return Err(Problem(None, "`athena.max_rounds` must be at least 1".into()));
    }
    for (index, written) in document.rules.into_iter().flatten().enumerate() {
        let (at, mut rule) = (line(&written), written.value);
        if rule.name.trim().is_empty() {
            rule.name = format!("rule-{}", index + 1);
        }
        let checked = check_rule(&mut rule, &policy, source).map_err(|what| Problem(at, what));
        let checked = checked.and_then(|()| check_ages(&rule, &policy, now));
        checked.map_err(|Problem(at, what)| Problem(at, format!("rule `{}`: {what}", rule.name)))?;
        policy.rules.push(rule);
    }
    for written in document.holds.into_iter().flatten() {
        let (at, mut hold) = (line(&written), written.value);
        check_hold(&mut hold, source).map_err(|what| Problem(at, format!("hold `{}`: {what}", hold.name)))?;
        policy.holds.push(hold);
    }
    if let Some(written) = document.leftovers {
        let (at, mut leftovers) = (line(&written), written.value);
        leftovers.check(&policy, source).map_err(|what| Problem(at, format!("`leftovers`: {what}")))?;
        policy.leftovers = Some(leftovers);
    }
    Ok(policy)
}

fn state(written: Option<Spanned<String>>, source: &Source) -> Result<Location, Problem> {
    let Some(written) = written else {
        let missing = "`state` is missing; name a folder or an s3:// prefix for the journal and the reports";
        return source.state.cloned().ok_or_else(|| Problem(None, missing.into()));
    };
    let state = Location::resolve(&written.value, source.folder).map_err(|what| Problem(line(&written), what))?;
    match source.state {
        Some(deployed) if *deployed != state => Err(Problem(
            line(&written),
            format!("`state` is {state}, but this deployment keeps its state in {deployed}"),
        )),
        _ => Ok(state),
    }
}

fn catalog(keys: &Spanned<CatalogKeys>, source: &Source) -> Result<CatalogChoice, Problem> {
    keys.value.check(source.folder).map_err(|what| Problem(line(keys), what))
}

fn catalogs(
    written: BTreeMap<String, Spanned<CatalogKeys>>,
    source: &Source,
) -> Result<BTreeMap<String, CatalogChoice>, Problem> {
    let check = |(name, keys): (String, Spanned<CatalogKeys>)| {
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "_-".contains(c)) {
            let what = format!("`{name}` cannot name a catalog; use lowercase letters, digits, `_` and `-`");
            return Err(Problem(line(&keys), what));
        }
        catalog(&keys, source).map(|choice| (name, choice))
    };
    written.into_iter().map(check).collect()
}

/// Whether the rule names no path, and only tables of catalogs that `fit`.
fn is_only_in(rule: &Rule, policy: &Policy, fit: fn(&CatalogChoice) -> bool) -> bool {
    let fits = |pattern| policy.catalog_named(policy.catalog_in(pattern)).is_some_and(fit);
    rule.paths.is_empty() && rule.tables.iter().all(fits)
}

fn check_targets(tables: &[Pattern], paths: &mut [String], source: &Source) -> Result<(), String> {
    if tables.is_empty() && paths.is_empty() {
        return Err("it names nothing; add `tables` or `paths`".into());
    }
    check_names(tables)?;
    for path in paths {
        if path.contains('*') {
            return Err(format!("`{path}` has a wildcard, but `paths` takes folders; name each one"));
        }
        *path = Location::resolve(path, source.folder)?.to_string();
    }
    Ok(())
}

/// A name that can match no table would leave a hold or an exception silently without effect.
fn check_names(patterns: &[Pattern]) -> Result<(), String> {
    for pattern in patterns.iter().filter(|pattern| !pattern.is_path()) {
        let text = pattern.to_string();
        if pattern.is_literal() && !text.contains('.') {
            return Err(format!("`{text}` is not a table's full name; write `{text}.*` or `DATABASE.{text}`"));
        }
        if text.contains(',') && !text.contains('{') {
            return Err(format!("`{text}` looks like several names; write them as a list: [{text}]"));
        }
    }
    Ok(())
}

fn check_hold(hold: &mut Hold, source: &Source) -> Result<(), String> {
    check_targets(&hold.tables, &mut hold.paths, source)
}

fn check_rule(rule: &mut Rule, policy: &Policy, source: &Source) -> Result<(), String> {
    if policy.rules.iter().any(|earlier| earlier.name == rule.name) {
        return Err("an earlier rule has the same name; the journal needs to tell them apart".into());
    }
    check_targets(&rule.tables, &mut rule.paths, source)?;
    check_names(&rule.except)?;
    for pattern in &mut rule.tables {
        let catalog = policy.catalog_in(pattern);
        if policy.catalog_named(catalog).is_none() {
            return Err(match policy.catalogs.keys().next() {
                Some(name) => format!("`{pattern}` needs a default `catalog`, or a catalog's name: `{name}.{pattern}`"),
                None => "`tables` needs a `catalog`, such as `catalog: {type: glue}`".into(),
            });
        }
        pattern.bind_to(catalog);
    }
    if let Some(path) = rule.tables.iter().find(|pattern| pattern.is_path()) {
        return Err(format!("`{path}` is a path; move it from `tables` to `paths`"));
    }
    if rule.max_drop_percent.is_some_and(|percent| !(0.0..=100.0).contains(&percent)) {
        return Err("`max_drop_percent` must be between 0 and 100".into());
    }
    if let Some(retention) = &rule.retention {
        retention.check()?;
    }
    if let Some(compact) = &rule.compact {
        compact.check()?;
    }
    if let Some(archive) = &rule.archive {
        archive.check()?;
        if archive.view.is_some() && !is_only_in(rule, policy, |catalog| matches!(catalog.server, Server::Glue)) {
            return Err("a `view` is made in Glue, so it is only for the `tables` of a glue catalog".into());
        }
    }
    if rule.engine == Some(Engine::Athena) { check_athena(rule, policy) } else { Ok(()) }
}

fn check_athena(rule: &Rule, policy: &Policy) -> Result<(), String> {
    if !is_only_in(rule, policy, CatalogChoice::is_own_glue) {
        return Err(
            "Athena works only on the tables of a glue catalog with no `role` or `region`; use `engine: native`".into(),
        );
    }
    let rewrites = rule.compact.is_some() || rule.retention.as_ref().is_some_and(|retention| retention.rows);
    if rewrites && rule.snapshots.is_none() && rule.orphans.is_none() {
        return Ok(());
    }
    super::check_vacuum(rule.snapshots.as_ref(), rule.orphans.as_ref()).map_err(str::to_owned)
}

fn check_ages(rule: &Rule, policy: &Policy, now: Timestamp) -> Result<(), Problem> {
    let snapshots = rule.snapshots.as_ref().and_then(|section| section.older_than.as_ref());
    let orphans = rule.orphans.as_ref().and_then(|section| section.older_than.as_ref());
    for (section, older_than) in [("snapshots", snapshots), ("orphans", orphans)] {
        let Some(older_than) = older_than else { continue };
        let age_ms = match &older_than.value {
            OlderThan::Age(age) => age.shortest_ms(),
            OlderThan::Moment(moment) => now.as_millisecond() - moment.in_zone(&policy.timezone).as_millisecond(),
        };
        if age_ms < 0 {
            return Err(Problem(
                line(older_than),
                format!("`{section}.older_than` is in the future; give a past date"),
            ));
        }
        if age_ms < DAY_MS && !policy.limits.allow_short_ages {
            let what = format!(
                "`{section}.older_than` is under 24 hours, which can delete files that a running query or writer needs; \
                 raise it, or set `limits.allow_short_ages: true`"
            );
            return Err(Problem(line(older_than), what));
        }
    }
    Ok(())
}
