//! Brings back the offline files that a range of dates needs.

use futures::{StreamExt, TryStreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use lakesweep_core::catalog::HiveTable;
use lakesweep_core::dating::{Basis, Cutoff};
use lakesweep_core::policy::Class;
use lakesweep_core::report::rounded;
use lakesweep_core::storage::Part;
use lakesweep_core::storage::{Object, Offline, Speed, Thaw};
use lakesweep_core::{Dated, Deadline, Error, Location, Question, Result, Table, Tally, clock, count};
use lakesweep_engine::Context;
use serde::Serialize;

use super::money;
use super::source::Elsewhere;
use crate::opened::Opened;

const PARALLEL_FILES: usize = 64;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Request {
    pub from: Timestamp,
    /// Not included.
    pub until: Timestamp,
    pub days: u16,
    pub speed: Speed,
}

#[derive(Debug, Serialize)]
pub struct File {
    pub key: Location,
    pub size: u64,
    pub class: Class,
    pub state: Thaw,
}

#[derive(Debug, Serialize)]
pub struct Restore {
    #[serde(flatten)]
    pub request: Request,
    /// Every offline file that may hold rows of the range. One with no usable dates may.
    pub files: Vec<File>,
    /// What the files that have not been asked for yet will cost.
    pub dollars: f64,
    /// The latest that S3 should take. `None` when the range can be read now.
    pub readable_by: Option<Timestamp>,
    /// Where the range is one of creation times: the offline files from other times, whose rows may be of any date.
    pub other_offline_files: u64,
    pub note: Option<&'static str>,
}

/// What the policy dates the table's files by. A column or a layout comes before their age.
fn basis(ctx: &Context, table: &Table) -> Option<Basis> {
    let terms = ctx.policy.terms(table);
    let bases = terms.archive.map(|archive| archive.basis()).into_iter().chain(terms.retention.map(|own| own.basis()));
    bases.min_by_key(|basis| matches!(basis, Basis::Modified))
}

/// The files that may be offline and may hold rows of the range. Where only their age dates them, also how many of
/// another age are offline.
async fn candidates(ctx: &Context, table: &Table, source: &Opened, request: Request) -> Result<(Vec<Location>, u64)> {
    let basis = basis(ctx, table);
    let ask = |basis: &Basis| {
        [request.from, request.until]
            .map(|edge| Question { basis: basis.clone(), cutoff: Cutoff::new(edge, &ctx.policy.timezone) })
    };
    let questions: Vec<_> = basis.iter().flat_map(ask).collect();
    let may_hold = |answers: &[Dated]| !matches!(answers, [Dated::Old, _] | [_, Dated::Recent]);
    let may_be_offline =
        |object: &Object| object.class.is_some_and(|class| class.is_offline() || class == Class::IntelligentTiering);
    let (mut keys, mut others) = (Vec::new(), 0);
    let mut visit = |object: Object, answers: Option<&[Dated]>| match answers {
        Some(answers) if may_hold(answers) && may_be_offline(&object) => keys.push(source.root().join(&object.key)),
        Some(_) => others += u64::from(object.class.is_some_and(Class::is_offline)),
        None => {}
    };
    let elsewhere =
        source.data_files(ctx, table, &questions, (&mut vec![Part::default()], Deadline::NEVER), &mut visit).await?;
    for Elsewhere { uri, .. } in elsewhere.into_iter().filter(|place| may_hold(&place.answers)) {
        let Some(place) = Location::parse(&uri).filter(|place| !place.is_local()) else { continue };
        if matches!(source, Opened::Hive(_)) {
            let objects = ctx.storage.children(&place, "").await?.objects;
            keys.extend(objects.iter().filter(|object| may_be_offline(object)).map(|object| place.join(&object.key)));
        } else {
            keys.push(place);
        }
    }
    Ok((keys, if matches!(basis, Some(Basis::Modified)) { others } else { 0 }))
}

impl Restore {
    pub async fn plan(ctx: &Context, table: &Table, request: Request) -> Result<Self> {
        let source = Opened::open(ctx, table).await?;
        let tiers = source.tiers(ctx)?;
        let (candidates, other_offline_files) = candidates(ctx, table, &source, request).await?;
        let look = |key: Location| async move {
            let offline = tiers.offline(&key).await?;
            Ok::<_, Error>(offline.map(|Offline { class, size, state }| File { key, size, class, state }))
        };
        let looks = stream::iter(candidates).map(look).buffer_unordered(PARALLEL_FILES);
        let mut files: Vec<_> = looks.try_collect::<Vec<_>>().await?.into_iter().flatten().collect();
        files.sort_by(|a, b| a.key.key().cmp(b.key.key()));

        let (mut dollars, mut minutes) = (0.0, None);
        for file in files.iter().filter(|file| file.state != Thaw::Readable) {
            let wait = money::restore_minutes(file.class, request.speed);
            minutes = minutes
                .max(Some(wait.ok_or_else(|| Error::Usage(format!("{} has no expedited restore", file.class)))?));
            if file.state == Thaw::Archived {
                dollars += money::restore_cost(&ctx.policy, file.class, Tally::one(file.size), request.days);
            }
        }
        let readable_by = minutes.and_then(|minutes| clock::now().checked_add(SignedDuration::from_mins(minutes)).ok());
        let reads_restored = |hive: &HiveTable| {
            hive.parameters.get("read_restored_glacier_objects").is_some_and(|value| value.eq_ignore_ascii_case("true"))
        };
        let skips = matches!(&source, Opened::Hive(hive) if !reads_restored(hive)) && !files.is_empty();
        let note = skips.then_some(
            "Athena skips restored files until the table has the property read_restored_glacier_objects=true.",
        );
        Ok(Self { note, request, files, dollars: rounded(dollars), readable_by, other_offline_files })
    }

    pub fn tally(&self, state: Thaw) -> Tally {
        let mut tally = Tally::default();
        self.files.iter().filter(|file| file.state == state).for_each(|file| tally += Tally::one(file.size));
        tally
    }

    /// Asks for the archived files, and renews the readable ones so that the whole range is there at the same time.
    pub async fn send(&mut self, ctx: &Context) -> Result<()> {
        let tiers = ctx.storage.tiers().ok_or_else(|| Error::Failed("this storage has no archive".into()))?;
        let Request { days, speed, .. } = self.request;
        let ask = async |file: &mut File| {
            // Intelligent-Tiering moves the object itself back, and takes no days.
            tiers.restore(&file.key, None, (file.class != Class::IntelligentTiering).then_some(days), speed).await?;
            file.state = if file.state == Thaw::Readable { Thaw::Readable } else { Thaw::Restoring };
            Ok::<_, Error>(())
        };
        let asked = stream::iter(self.files.iter_mut().filter(|file| file.state != Thaw::Restoring)).map(ask);
        let errors: Vec<_> =
            asked.buffer_unordered(PARALLEL_FILES).filter_map(async |result| result.err()).collect().await;
        errors.first().map_or(Ok(()), |first| {
            Err(Error::Failed(format!("{} could not be asked for: {first}", count(errors.len() as u64, "file"))))
        })
    }
}
