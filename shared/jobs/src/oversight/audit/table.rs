//! One table's audit: everything that storage holds below its location, held against its metadata and the policy.

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use lakesweep_core::policy::Age;
use lakesweep_core::storage::{Bucket, Object};
use lakesweep_core::{Dated, Kind, Location, Result, Table, Tally, Terms, count};
use lakesweep_engine::Context;
use lakesweep_engine::keys::is_hidden_in_any;
use lakesweep_engine::sweep::guard::{self, Proposal};
use lakesweep_engine::sweep::left::LeftOutside;
use lakesweep_engine::table::calendar::{Dating, Span, day_of, instant};
use lakesweep_engine::table::holdings::{End, File, Holdings, Pin};

use super::ledger::Ledger;
use super::report::{Standing, TableAudit};
use super::schedule::{Place, Schedule, lifetime};
use super::source::Source;
use crate::oversight::bucket::Buckets;

const OUTSIDE: End = End::Open("it lies outside the table's location, where runs delete nothing");

struct Count<'a> {
    ctx: &'a Context,
    terms: &'a Terms,
    holdings: &'a Holdings,
    bucket: &'a Bucket,
    source: Source,
    schedule: Schedule<'a>,
    ledger: Ledger<'a>,
    /// While a Hive partition outside the location is listed: its dates.
    elsewhere: Option<Dating>,
    dated: Tally,
    /// Live files that the next run would drop.
    droppable: Tally,
    null: Tally,
    unknown: Tally,
    /// What was written before this is past its retention and the grace, whatever its name says.
    written_before: Option<Timestamp>,
    /// Overdue files that retention does not see, and the first of them.
    unseen: Tally,
    first_unseen: Option<String>,
}

impl Count<'_> {
    /// `hidden` is when the object became a noncurrent version.
    fn object(&mut self, object: &Object, hidden: Option<Timestamp>) {
        let file = match self.elsewhere {
            Some(dating) => Some(File { dating: Some(dating), live: true, ..File::default() }),
            None => self.source.file(self.ctx, self.terms, self.holdings, object),
        };
        let key = self.elsewhere.is_none().then_some(object.key.as_str());
        file.into_iter().for_each(|file| self.file(file, key, object.size, instant(object.modified_ms), hidden));
    }

    /// A file with no key lies outside the location.
    fn file(&mut self, file: File, key: Option<&str>, size: u64, written: Timestamp, hidden: Option<Timestamp>) {
        let (snapshot, reference) = (self.holdings.keeper(file.snapshot), self.holdings.keeper(file.reference));
        let place = match hidden {
            Some(hidden) => Place::Noncurrent { hidden },
            None if file.live => Place::Live { reference },
            None if snapshot.or(reference).is_some() => Place::History { snapshot, reference },
            None => Place::Orphan { written, hidden_name: key.is_some_and(is_hidden_in_any) },
        };
        let is_live = matches!(place, Place::Live { .. });
        let span = match file.dating {
            Some(Err(Dated::Null)) if is_live => return self.null += Tally::one(size),
            Some(Err(_)) if is_live => {
                if let Some(key) = key.filter(|key| Some(written) < self.written_before && !is_hidden_in_any(key)) {
                    self.count_unseen(
                        format!("{}, which does not fit the `layout`", self.holdings.root.join(key)),
                        size,
                    );
                }
                return self.unknown += Tally::one(size);
            }
            dating => dating.and_then(Result::ok),
        };
        // Rows are no younger than their file.
        let day = day_of(written, &self.ctx.policy.timezone);
        let (span, by_writing) =
            span.map_or((Span { first: day, end: day + 1, whole: true }, true), |own| (own, false));
        let versions = match key.filter(|_| self.bucket.versioned) {
            Some(key) => self.bucket.noncurrent_days(self.holdings.root.join(key).key(), Some(size)).map(lifetime),
            None => Some(Default::default()),
        };
        let mut fate = self.schedule.fate(place, span, versions);
        if is_live {
            self.dated += Tally::one(size);
            self.droppable += if self.schedule.is_droppable(span) { Tally::one(size) } else { Tally::default() };
        }
        fate.gone = if key.is_some() { fate.gone } else { OUTSIDE };
        self.ledger.add(fate, (span.first, by_writing), size);
    }

    fn count_unseen(&mut self, what: String, size: u64) {
        self.unseen += Tally::one(size);
        self.first_unseen.get_or_insert(what);
    }

    /// A file in another table's location is that table's to answer for.
    async fn left_outside(&mut self, table: &Table) -> Result<()> {
        let (ctx, holdings) = (self.ctx, self.holdings);
        let left = LeftOutside::load(&ctx.state, &holdings.root).await?.files;
        let places =
            left.iter().filter(|file| !holdings.outside.contains_key(*file)).filter_map(|file| Location::parse(file));
        let places = places.filter(|at| ctx.neighbours.check(&table.name, at).is_ok());
        let sized = |at: Location| async move { ctx.storage.size(&at).await.map(|size| size.map(|size| (at, size))) };
        let found: Vec<_> = stream::iter(places).map(sized).buffered(32).try_collect().await?;
        for (at, size) in found.into_iter().flatten() {
            self.count_unseen(
                format!("{at}, which retention dropped and which lies outside the table's location"),
                size,
            );
        }
        Ok(())
    }

    async fn list(&mut self, root: &Location) -> Result<()> {
        self.ctx.storage.walk_all(root, |page| page.objects.iter().for_each(|object| self.object(object, None))).await
    }

    async fn everything(&mut self) -> Result<()> {
        let (ctx, holdings) = (self.ctx, self.holdings);
        self.list(&holdings.root).await?;
        if self.bucket.versioned {
            let mut visit = |object: &Object, hidden| self.object(object, Some(hidden));
            super::versions::noncurrent(ctx, &holdings.root, &mut visit).await?;
        }
        for (file, size) in holdings.outside.values().filter(|(file, _)| !file.masks) {
            self.file(*file, None, *size, ctx.now, None);
        }
        for (place, dating) in std::mem::take(&mut self.source.elsewhere) {
            self.elsewhere = Some(dating);
            self.list(&place).await?;
        }
        Ok(())
    }
}

/// What is known of a table before anything of it is read.
pub fn unaudited(ctx: &Context, table: &Table) -> TableAudit {
    let terms = ctx.policy.terms(table);
    let delete_after = terms.retention.map(|retention| retention.delete_after.to_string());
    TableAudit { rules: terms.rules, delete_after, ..TableAudit::new(&table.name, table.kind) }
}

/// `stopped` is the notice of the stop switch, if that is on.
pub async fn audit(
    ctx: &Context,
    buckets: &Buckets,
    table: &Table,
    grace: &Age,
    stopped: Option<String>,
) -> Result<TableAudit> {
    if table.is_in_table_bucket() {
        let notes = vec!["the audit is skipped: S3 Tables lets nobody list a table's files".to_owned()];
        return Ok(TableAudit { status: Standing::Skipped, notes, ..unaudited(ctx, table) });
    }
    let mut terms = ctx.policy.terms(table);
    if !table.kind.has_history() {
        (terms.snapshots, terms.orphans) = (None, None);
    }
    let (source, holdings) = Source::open(ctx, table, &terms).await?;
    let (root, bucket) = (&holdings.root, buckets.of(&holdings.root).await?);
    let hold =
        [root].into_iter().chain(&table.locations).find_map(|place| ctx.policy.hold_on(&table.name, Some(place)));
    let none = Tally::default();
    let mut found = Count {
        ctx,
        terms: &terms,
        holdings: &holdings,
        bucket: &bucket,
        source,
        schedule: Schedule::new(ctx, table.kind, &terms, &holdings, grace),
        ledger: Ledger::new(ctx, hold.map(|hold| hold.name.as_str())),
        elsewhere: None,
        dated: none,
        droppable: none,
        null: none,
        unknown: none,
        written_before: terms.retention.as_ref().filter(|_| table.kind == Kind::Folder).map(|retention| {
            retention.question(grace.before(ctx.now, &ctx.policy.timezone), &ctx.policy.timezone).cutoff.instant
        }),
        unseen: none,
        first_unseen: None,
    };
    found.everything().await?;
    found.left_outside(table).await?;
    let Count { mut ledger, dated, droppable, null, unknown, unseen, first_unseen, .. } = found;

    let mut report = unaudited(ctx, table);
    report.undated = null;
    report.undated += unknown;
    let refusal = |result: Result<_>| result.err().map(|error| error.to_string());
    let undroppable = terms.retention.as_ref().and_then(|retention| {
        let cutoff = retention.question(ctx.now, &ctx.policy.timezone).cutoff;
        let review = guard::review_drop(ctx, table, root, cutoff, droppable.bytes, dated.bytes + report.undated.bytes);
        holdings.undroppable.clone().or(refusal(review))
    });
    let refused = refusal(guard::review(ctx, &Proposal::new(table, root)));
    match (holdings.untouched.clone().or(refused).or(stopped), undroppable) {
        _ if hold.is_some() => {}
        (Some(why), _) => {
            ledger.block(|pin| pin != Pin::NoncurrentVersion);
            report.notes.push(format!("runs leave the table alone: {why}"));
        }
        (None, Some(why)) => {
            ledger.block(|pin| pin == Pin::Live);
            report.notes.push(format!("runs drop nothing from the table: {why}"));
        }
        (None, None) => {}
    }
    (report.holdings, report.oldest) = ledger.close();
    report.holdings.iter().for_each(|holding| report.overdue += holding.overdue);

    if let Some(first) = first_unseen.filter(|_| hold.is_none()) {
        report.overdue += unseen;
        report
            .notes
            .push(format!("no run will delete {} past the retention, such as {first}", count(unseen.files, "file")));
    }
    // A folder may hold other things beside what its layout describes, but not only those.
    let unreadable = unknown.files > 0 && (table.kind != Kind::Folder || dated.files == 0);
    if unreadable && terms.retention.is_some() && hold.is_none() {
        let files = count(unknown.files, "live file");
        report.reason = Some(format!("no date can be read for {files}, which retention therefore never takes"));
    }
    // The same files under another spelling would pass for young orphans.
    let outside = holdings.outside.values().filter(|(file, _)| file.live && !file.masks).count() as u64;
    let lacking = (holdings.live_files() + outside).saturating_sub(dated.files + report.undated.files);
    let lacking = lacking + holdings.outside_missing(ctx, &mut report.notes).await?;
    if lacking > 0 {
        report.reason = Some(format!("the listing lacks {} that the table needs", count(lacking, "file")));
    }
    report.status = match hold {
        _ if report.overdue.files > 0 => Standing::Overdue,
        _ if report.reason.is_some() => Standing::Unaudited,
        Some(_) => Standing::Held,
        None => Standing::Ok,
    };
    Ok(report)
}
