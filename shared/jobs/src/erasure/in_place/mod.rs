//! Erasure from Hive tables and plain folders. They have no commit, so each file is replaced under its own name, in
//! one write: a reader sees the old file or the new one, and never both.

mod parquet;

use std::collections::BTreeSet;

use bytes::Bytes;
use lakesweep_core::report::RewriteReport;
use lakesweep_core::storage::Part;
use lakesweep_core::workers::decode;
use lakesweep_core::{Deadline, Error, Location, Result, Step, Table, TableReport};
use lakesweep_engine::sweep::guard;
use lakesweep_engine::{Approved, Context};
use lakesweep_people::{Lookout, Value, Verdict, records};
use lakesweep_rows::{ParquetFile, Text, may_have_spare_entries};
use roaring::RoaringTreemap;
use serde_json::json;

use super::inspect::{Packing, Telling};
use super::scan::Trace;
use crate::rewrite::ledger::Ledger;
use crate::rewrite::protection_of;

/// Whether a file is in somebody's own partition, so that it goes whole.
pub fn is_wholly_theirs(lookout: &Lookout, at: &Location) -> bool {
    let constant = |column: &_| lookout.constant(at, column).map_or(Value::Unknown, |text| Value::Text(text.into()));
    lookout.subject.in_partition(constant).is_some_and(|hit| hit.verdict == Verdict::Certain)
}

/// The file without people's rows, and how many those were. `None` if a new file would hold all that the old one does.
async fn cleaned(ctx: &Context, lookout: &Lookout, at: &Location, bytes: Bytes) -> Result<Option<(Vec<u8>, u64)>> {
    let (lookout, at) = (lookout.clone(), at.clone());
    if bytes.starts_with(b"PAR1") {
        let file = ParquetFile::in_memory(ctx.storage.clone(), at.clone(), bytes.clone(), Text::AsBytes).await?;
        let has_spare_entries = may_have_spare_entries(file.metadata().file_metadata());
        let (mut telling, mut going, mut first) = (Telling::open(&lookout, &at, file).await?, RoaringTreemap::new(), 0);
        while let Some((columns, rows)) = telling.next().await? {
            telling.finder.rows(&columns, rows, |row, hit| {
                going.extend((hit.verdict == Verdict::Certain).then_some(first + row as u64));
            })?;
            first += rows as u64;
        }
        if going.is_empty() && !has_spare_entries {
            return Ok(None);
        }
        let copy = move || parquet::without(bytes, &going).map(|body| Some((body, going.len())));
        return decode(move || copy().map_err(|error| Error::unreadable(&at, error))).await;
    }
    decode(move || {
        let packing = Packing::of(&bytes);
        let unpacked =
            packing.map(|packing| packing.unpack(&bytes)).transpose().map_err(|why| Error::unreadable(&at, why))?;
        let text = unpacked.as_deref().unwrap_or(&bytes);
        let found = records::find(&lookout.subject, &lookout.constants_of(&at), text).unwrap_or_default();
        let (kept, rows) = records::without(text, &found);
        let body = packing
            .map(|packing| packing.pack(&kept))
            .transpose()
            .map_err(|error| Error::request("compress", error))?;
        Ok((rows > 0).then(|| (body.unwrap_or(kept), rows)))
    })
    .await
}

pub struct InPlace<'a> {
    pub ctx: &'a Context,
    pub table: &'a Table,
    pub lookout: &'a Lookout,
    pub approved: &'a Approved,
    pub ledger_key: &'a str,
    pub report: &'a mut TableReport,
}

impl InPlace<'_> {
    /// Replaces the files of `due`, and takes each off the list.
    pub async fn run(mut self, due: &mut Vec<Trace>, deadline: Deadline) -> Result<Step> {
        let ctx = self.ctx;
        guard::check_not_in_table(ctx, &self.lookout.root).await?;
        let intent = self.approved.intend(ctx).await?;
        let lent = ctx.sharing.lent_now(ctx, &self.table.name, &self.lookout.root).await?;
        while let Some(trace) = due.pop() {
            // Another table has recorded the file's size and its number of rows.
            if lent.borrower_of(&trace.version.key).is_none() {
                intent.announce_commit(&ctx.state, &json!({"change": {"replace": trace.at()}})).await?;
                self.replace(&trace).await?;
            }
            if deadline.passed() && !due.is_empty() {
                return Ok(Step::Continue);
            }
        }
        Ok(Step::Done(()))
    }

    async fn replace(&mut self, trace: &Trace) -> Result<()> {
        let (ctx, at) = (self.ctx, &trace.at());
        let protection = protection_of(ctx, at).await?;
        if protection.is_offline() {
            return Ok(());
        }
        let Some((bytes, mark)) = self.read(at).await? else { return Ok(()) };
        let size = bytes.len() as u64;
        let Some((body, rows)) = cleaned(ctx, self.lookout, at, bytes).await? else { return Ok(()) };
        let written = body.len() as u64;
        Ledger::count_file(&ctx.state, self.ledger_key, &at.to_string(), rows).await?;
        self.approved.confirm(ctx).await?;
        let is_written = match ctx.storage.conditional().filter(|_| !at.is_local()) {
            // A request that was sent twice is turned away the second time.
            Some(storage) => {
                storage.put_if(at, body.clone().into(), Some(&mark), &protection).await?.is_some()
                    || ctx.storage.get(at, None).await?.is_some_and(|stored| stored == body)
            }
            None => {
                self.local_mark(at).await?.as_ref() == Some(&mark)
                    && ctx.storage.put_protected(at, body.into(), true, &protection).await?
            }
        };
        if !is_written {
            return Err(Error::Failed(format!(
                "{at} was written to while it was being replaced; the next run tries again"
            )));
        }
        self.report.count_rewrite(RewriteReport {
            rewritten_files: 1,
            rewritten_bytes: size,
            deleted_rows: rows,
            written_files: Some(1),
            written_bytes: Some(written),
            ..RewriteReport::default()
        });
        Ok(())
    }

    /// A file, with what differs once it has been written to.
    async fn read(&self, at: &Location) -> Result<Option<(Bytes, String)>> {
        match self.ctx.storage.conditional().filter(|_| !at.is_local()) {
            Some(storage) => storage.get_with_etag(at).await,
            None => {
                let mark = self.local_mark(at).await?;
                Ok(self.ctx.storage.get(at, None).await?.zip(mark))
            }
        }
    }

    async fn local_mark(&self, at: &Location) -> Result<Option<String>> {
        let Some(folder) = at.parent() else { return Ok(None) };
        let page = self.ctx.storage.list(&folder, Part::directly_in("")).await?;
        let own = page.objects.into_iter().find(|object| object.key == at.name() && !object.link);
        Ok(own.map(|object| format!("{} {}", object.size, object.version())))
    }
}

/// Hadoop keeps a checksum beside each local file, and fails on a file that no longer fits it.
pub fn checksum_keys(replaced: &[Trace]) -> BTreeSet<String> {
    let beside = |trace: &Trace| {
        let (folder, name) =
            trace.version.key.rsplit_once('/').map_or((None, trace.version.key.as_str()), |(a, b)| (Some(a), b));
        format!("{}.{name}.crc", folder.map(|folder| format!("{folder}/")).unwrap_or_default())
    };
    replaced.iter().filter(|trace| trace.folder.is_local()).map(beside).collect()
}

/// Takes people's own partitions out of the catalog, once their files are gone.
pub async fn drop_partitions(
    ctx: &Context,
    table: &Table,
    lookout: &Lookout,
    approved: &Approved,
    report: &mut TableReport,
) -> Result<()> {
    let mut going = Vec::new();
    for partition in ctx.catalog()?.partitions(table.entry()?).await? {
        let Some(place) = partition.location.as_deref().and_then(Location::parse) else { continue };
        if is_wholly_theirs(lookout, &place) && ctx.storage.first_object(&place, "").await?.is_none() {
            going.push(partition);
        }
    }
    if going.is_empty() {
        return Ok(());
    }
    approved.announce(ctx, json!({"drop_partitions": going.len()})).await?;
    let failures = ctx.catalog()?.drop_partitions(table.entry()?, &going).await?.len();
    report.count_partitions(going.len() - failures);
    // Glue's message names the partition, and so the person.
    if failures == 0 {
        Ok(())
    } else {
        Err(Error::Failed(format!("{failures} of people's partitions could not be removed from Glue")))
    }
}
