//! The `archive` section for one table: sorts its files into tiers, prices the move, and tags what is due.

use std::collections::{BTreeMap, HashSet};

use jiff::SignedDuration;
use lakesweep_core::dating::{Basis, Cutoff};
use lakesweep_core::policy::{Age, Archive, Class, DAY_MS, DayEdge};
use lakesweep_core::report::ArchiveReport;
use lakesweep_core::storage::{Object, Part};
use lakesweep_core::{Dated, Question, Result, Step, Table, TableReport, Tally, Terms, count};
use lakesweep_engine::sweep::guard;
use lakesweep_engine::sweep::sharing::Lent;
use lakesweep_engine::{Context, Runner};
use serde::{Deserialize, Serialize};

use super::ledger::{Ledger, object_id};
use super::money::{self, SMALLEST_MOVED};
use super::tagging::{Retag, Retagging};
use super::{view, withdrawal};
use crate::opened::Opened;

/// No class has a longer minimum than this many months.
const MONTHS_AHEAD: i64 = 6;

/// One pass over the files. Each is asked, in this order: whether it is due for each tier, whether its object is as old
/// as the first offline tier, and whether retention takes it now, and within each of the coming months.
struct Sorting<'a> {
    ctx: &'a Context,
    archive: &'a Archive,
    before: &'a Ledger,
    lent: Lent,
    found: &'a mut Found,
}

/// What the pass has found so far. It is saved at a pause.
#[derive(Default, Serialize, Deserialize)]
struct Found {
    /// What is left of the listing.
    parts: Vec<Part>,
    retagging: Retagging,
    /// The files that stay online for the sake of another table.
    kept_for: BTreeMap<String, Tally>,
    report: ArchiveReport,
    /// Files whose data is due for an offline tier, though the objects are younger than that.
    rewritten: HashSet<String>,
    oldest_rewritten_ms: i64,
    outside: u64,
}

fn questions(ctx: &Context, terms: &Terms, archive: &Archive) -> Vec<Question> {
    let zone = &ctx.policy.timezone;
    let ask = |basis: Basis, age: &Age| {
        let instant = if matches!(basis, Basis::Modified) {
            age.before(ctx.now, zone)
        } else {
            age.cutoff(ctx.now, zone, DayEdge::StartOfDay)
        };
        Question { basis, cutoff: Cutoff::new(instant, zone) }
    };
    let tiers = archive.tiers.iter().map(|tier| ask(archive.basis(), &tier.after));
    let object_age = ask(Basis::Modified, archive.first_offline().map_or(&Age::default(), |tier| &tier.after));
    let later = |months| ctx.now.checked_add(SignedDuration::from_hours(24 * 30 * months)).unwrap_or(ctx.now);
    let deletions = terms
        .retention
        .iter()
        .flat_map(|retention| (0..=MONTHS_AHEAD).map(|months| retention.question(later(months), zone)));
    tiers.chain([object_age]).chain(deletions).collect()
}

impl Sorting<'_> {
    /// The coldest tier that the file is due for, and that leaves it readable if another table needs it.
    fn tier(&mut self, object: &Object, by_tier: &[Dated]) -> Option<Class> {
        let due = self.archive.tiers.iter().zip(by_tier).filter(|(_, dated)| **dated == Dated::Old);
        let mut classes = due.map(|(tier, _)| tier.class).rev();
        let coldest = classes.next()?;
        let is_online = !object.class.is_some_and(Class::is_offline);
        match self.lent.borrower_of(&object.key) {
            Some(borrower) if coldest.is_offline() && is_online => {
                *self.found.kept_for.entry(borrower.to_owned()).or_default() += Tally::one(object.size);
                classes.find(|class| !class.is_offline())
            }
            _ => Some(coldest),
        }
    }

    fn visit(&mut self, object: Object, answers: Option<&[Dated]>) {
        // A file that has left the table keeps its tag, which must still be known if it is to be taken back.
        let (id, tagged) = (object_id(&object), self.before.get(object_id(&object)));
        self.found.retagging.ledger.set(id, tagged);
        let Some(answers) = answers else { return };
        let (by_tier, rest) = answers.split_at(self.archive.tiers.len());
        // In a real run, retention has been here first.
        if self.ctx.dry_run && rest.get(1) == Some(&Dated::Old) {
            return;
        }
        let tier = self.tier(&object, by_tier);
        let (file, current) = (Tally::one(object.size), object.class.unwrap_or(Class::Standard));
        *self.found.report.classes.entry(current).or_default() += file;
        if current.is_offline() && !tier.is_some_and(Class::is_offline) {
            self.found.report.offline_too_soon += file;
        }
        if let Some(due) = tier.filter(|due| *due > current) {
            if object.size < SMALLEST_MOVED {
                self.found.report.too_small += file;
            } else {
                *self.found.report.to_move.entry(due).or_default() += file;
                let months_left = (0..)
                    .zip(rest.iter().skip(2))
                    .find(|(_, dated)| **dated == Dated::Old)
                    .map_or(MONTHS_AHEAD, |(months, _)| months);
                let months_unused = (due.minimum_days() / 30 - months_left).max(0);
                self.found.report.deleted_early += if months_unused > 0 { file } else { Tally::default() };
                money::add_move(
                    &mut self.found.report.money,
                    &self.ctx.policy,
                    (current, due),
                    object.size,
                    months_unused,
                );
            }
        }
        if tier.is_none() && matches!(by_tier[0], Dated::Null | Dated::Unreadable | Dated::Unknown) {
            self.found.report.undated += file;
        }
        match (tier.is_some_and(Class::is_offline), rest[0] == Dated::Old) {
            (true, false) => {
                self.found.oldest_rewritten_ms = self.found.oldest_rewritten_ms.min(object.modified_ms);
                self.found.rewritten.insert(object.key.clone());
            }
            (false, true) if self.archive.first_offline().is_some() => {
                self.found.report.old_objects_with_recent_data += 1
            }
            _ => {}
        }
        if tagged != tier {
            self.found.retagging.add(Retag { key: object.key, id, class: tier });
        }
    }
}

pub async fn run(ctx: &Context, table: &Table, report: &mut TableReport, runner: Runner<'_>) -> Result<Step> {
    let (terms, deadline) = (ctx.policy.terms(table), runner.deadline);
    let hold = guard::check_hold(ctx, table, None);
    let (Some(archive), Ok(())) = (terms.archive.as_deref(), &hold) else {
        // Held data must stay readable, and a tag that is left would still send it offline.
        let step = withdrawal::run(ctx, table, report, deadline).await?;
        return if step == Step::Continue { Ok(step) } else { hold.map(Step::Done) };
    };
    let source = Opened::open(ctx, table).await?;
    source.tiers(ctx)?;
    let Step::Done(lent) = ctx.sharing.survey(ctx, &table.name, source.root(), deadline).await? else {
        return Ok(Step::Continue);
    };
    let approved = source.review_archiving(ctx, table).await?;
    let archival = source.versioned().and_then(|own| own.archival());
    let days = archive.first_offline().map(|tier| tier.after.shortest_ms() / DAY_MS);
    let property = archival.zip(days).and_then(|(own, days)| own.missing_property(days));
    if let Some(own) = source.versioned().filter(|_| property.is_some()) {
        own.check_writers(ctx, table)?;
    }

    let (questions, before) = (questions(ctx, &terms, archive), Ledger::load(&ctx.state, source.root()).await?);
    let premise = format!("{} {archive} {:?}", source.root(), terms.retention.as_deref().map(ToString::to_string));
    let place = runner.place(ctx, table, "archive", &premise);
    let mut found = place.load().await?.unwrap_or_else(|| {
        let report = report.archive.clone().map(ArchiveReport::carry_counts).unwrap_or_default();
        Found { parts: vec![Part::default()], report, oldest_rewritten_ms: i64::MAX, ..Found::default() }
    });
    let mut step = Step::Done(());
    if !found.parts.is_empty() {
        let mut parts = std::mem::take(&mut found.parts);
        let mut sorting = Sorting { ctx, archive, before: &before, lent, found: &mut found };
        let visit = &mut |object, answers: Option<&[Dated]>| sorting.visit(object, answers);
        found.outside = source.data_files(ctx, table, &questions, (&mut parts, deadline), visit).await?.len() as u64;
        found.parts = parts;
        // A listing that has used up the time leaves the tags a turn of their own.
        step = if deadline.passed() { Step::Continue } else { step };
    }
    if place.leave(step, &found).await? == Step::Continue {
        return Ok(Step::Continue);
    }
    let Found { retagging, kept_for, report: mut found, rewritten, oldest_rewritten_ms, outside, .. } = found;
    found.money.finish();
    found.offline_before = archive
        .tiers
        .iter()
        .zip(&questions)
        .find(|(tier, _)| tier.class.is_offline())
        .map(|(_, question)| question.cutoff.instant);
    match archival {
        Some(own) => found.rewritten_by = own.writers_of(ctx, rewritten, oldest_rewritten_ms).await?,
        None => found.old_objects_with_recent_data = 0,
    }
    if outside > 0 {
        report.note(format!(
            "not archived, because outside the table's location: {}",
            count(outside, if matches!(source, Opened::Hive(_)) { "partition" } else { "file" })
        ));
    }
    if matches!(source, Opened::Hive(_)) && found.offline_before.is_some() {
        report.note("Athena skips a Hive table's offline files without an error, so old rows will seem to be missing");
    }
    report.archive = Some(found);
    report.kept_for = kept_for;

    // Queries are steered away from cold files before any file is sent there.
    if let Some(wanted) = archive.view.as_ref().filter(|_| table.entry.is_some()) {
        view::keep(ctx, table, &source, archive, wanted, approved.as_ref(), report).await?;
    }
    if let Some((own, (key, value))) = archival.zip(property) {
        if let Some(approved) = &approved {
            own.set_property(ctx, approved, key, &value).await?;
        }
        report.note(format!("{key} becomes {value}"));
        report.changed();
    }
    retagging.apply(ctx, (table, approved.as_ref()), &before, report, deadline).await
}
