//! A folder whose files are dated by their path or by when they were modified.

use async_trait::async_trait;
use futures::future::try_join_all;
use lakesweep_core::dating::{Clock, Cutoff, Layout, Period, Stamp, Unit};
use lakesweep_core::policy::FileGlob;
use lakesweep_core::report::Kept;
use lakesweep_core::room::FileList;
use lakesweep_core::storage::{Object, Part, file_name};
use lakesweep_core::{Dated, Location, Result, TableReport, count};

use crate::sweep::drops::BY_MODIFIED;
use crate::sweep::purge::{Aged, Found};
use crate::{Approved, Context};

const PARALLEL_FOLDERS: usize = 32;

pub struct Folder<'a> {
    pub ctx: &'a Context,
    pub root: &'a Location,
    pub cutoff: Cutoff,
    /// `None` to go by modification time.
    pub layout: Option<&'a Layout>,
    pub files: Option<&'a FileGlob>,
    pub recursive: bool,
}

impl Folder<'_> {
    /// Walks down the layout, entering only folders that the cutoff falls within.
    async fn descend(&self, layout: &Layout) -> Result<Found> {
        let mut found = Found::default();
        let mut level = vec![(String::new(), Stamp::default())];
        for depth in 0..layout.depth() {
            let mut next = Vec::new();
            for wave in level.chunks(PARALLEL_FOLDERS) {
                let pages =
                    try_join_all(wave.iter().map(|(folder, _)| self.ctx.storage.children(self.root, folder))).await?;
                for ((_, stamp), page) in wave.iter().zip(pages) {
                    found.loose.objects.extend(page.objects);
                    FileList::Facts.check(found.loose.objects.len())?;
                    for folder in page.folders {
                        let stamp = layout.step(depth, file_name(&folder[..folder.len() - 1]), *stamp);
                        // Folders that do not fit are listed too: their files are reported, and they may hide a table.
                        let dated = match stamp {
                            Some(stamp) if !stamp.has_year() => Dated::Straddles,
                            stamp => stamp
                                .and_then(Stamp::period)
                                .map_or(Dated::Unreadable, |period| self.cutoff.judge(period)),
                        };
                        match (dated, stamp) {
                            (Dated::Straddles, Some(stamp)) if depth + 1 < layout.depth() => next.push((folder, stamp)),
                            (Dated::Straddles | Dated::Recent, _) => found.young.push(Part::of(folder)),
                            _ => found.suspect.push(Part::of(folder)),
                        }
                    }
                }
            }
            level = next;
        }
        Ok(found)
    }
}

#[async_trait]
impl Aged for Folder<'_> {
    async fn find(&self, report: &mut TableReport) -> Result<Found> {
        let Some(layout) = self.layout else {
            return Ok(Found { suspect: vec![Part::default()], ..Found::default() });
        };
        let found = self.descend(layout).await?;
        if !found.young.is_empty() {
            report.note(format!(
                "staying because of their date, and not counted here: {}",
                count(found.young.len() as u64, "folder")
            ));
        }
        Ok(found)
    }

    fn keeps(&self, object: &Object) -> Option<Kept> {
        let dated = match self.layout {
            Some(layout) => layout.read_path(&object.key),
            None => {
                Period::nth(object.modified_ms, Unit::Milli, Clock::Utc).map(|period| (period, object.key.as_str()))
            }
        };
        let Some((period, below)) = dated else { return Some(Kept::UnreadableDate) };
        let selected = (self.recursive || !below.contains('/'))
            && self.files.is_none_or(|files| files.matches(file_name(&object.key)));
        self.cutoff.judge(period).kept().or((!selected).then_some(Kept::NotSelected))
    }

    fn layout(&self) -> Option<String> {
        Some(self.layout.map_or_else(|| BY_MODIFIED.to_owned(), ToString::to_string))
    }

    fn is_spent(&self, folder: &str) -> bool {
        let Some(layout) = self.layout else { return false };
        let names: Vec<_> = folder.trim_end_matches('/').split('/').collect();
        let mut dated = names.iter().take(layout.depth()).enumerate();
        let stamp = dated.try_fold(Stamp::default(), |stamp, (depth, name)| layout.step(depth, name, stamp));
        let old = stamp.and_then(Stamp::period).is_some_and(|period| self.cutoff.judge(period) == Dated::Old);
        old && (self.recursive || names.len() <= layout.depth())
    }

    async fn finish(&self, _: &serde_json::Value, _: Option<&Approved>, _: &mut TableReport) -> Result<()> {
        Ok(())
    }
}
