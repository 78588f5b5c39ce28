//! An Iceberg table, as a repair sees it: every file of every snapshot.

mod files;
mod give_up;
mod lists;
mod manifests;
mod partitions;
mod pointer;

use std::collections::{BTreeSet, HashMap, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use indexmap::IndexMap;
use lakesweep_core::report::{Damage, FileKind, Harm, Remedy};
use lakesweep_core::{Result, Table};
use lakesweep_engine::repair::{Examination, Reading};

use crate::change::Listed;
use crate::metadata::{MAIN, Snapshot};
use crate::table::IcebergTable;
use crate::walk::{PARALLEL_READS, list_of};

pub struct IcebergRepair {
    table: IcebergTable,
    manifests: IndexMap<String, Listed>,
    /// For each snapshot whose list can be read, the positions of its manifests.
    lists: HashMap<i64, Vec<usize>>,
    /// The manifests, data files and delete files to go on without.
    lost: HashSet<String>,
    /// The snapshots that need one of them, or have no list.
    broken: BTreeSet<i64>,
}

impl IcebergRepair {
    pub async fn examine(exam: &Examination, table: &Table) -> Result<Option<Self>> {
        let Some(table) = pointer::open(exam, table).await? else { return Ok(None) };
        let (manifests, lists, lost, broken) = Default::default();
        let mut repair = Self { table, manifests, lists, lost, broken };
        repair.examine_lists(exam).await?;
        repair.examine_files(exam).await?;
        let tags = repair.table.metadata.refs.iter().filter(|(_, own)| own.is_tag());
        let lost_tags = tags.filter(|(_, tag)| repair.broken.contains(&tag.snapshot_id)).map(|(name, _)| name.clone());
        exam.loss().lost_tags.extend(lost_tags);
        exam.loss().lost_snapshots.extend(&repair.broken);
        Ok(Some(repair))
    }

    fn is_head(&self, snapshot: i64) -> bool {
        self.table.metadata.refs.values().any(|own| !own.is_tag() && own.snapshot_id == snapshot)
    }

    fn learn_list(&mut self, snapshot: i64, list: Vec<Listed>) {
        let positions =
            list.into_iter().map(|listed| self.manifests.insert_full(listed.manifest.path.clone(), listed).0);
        self.lists.insert(snapshot, positions.collect());
    }

    fn list(&self, snapshot: i64) -> Option<impl Iterator<Item = &Listed> + Clone> {
        Some(self.lists.get(&snapshot)?.iter().map(|position| &self.manifests[*position]))
    }

    /// The snapshots from a branch's head back that have no list, and the first that has.
    fn fallback<'a>(&self, table: &'a IcebergTable, branch: &str) -> (Vec<&'a Snapshot>, Option<&'a Snapshot>) {
        let line =
            table.metadata.head_of(branch).map(|head| table.metadata.ancestry(head.snapshot_id)).unwrap_or_default();
        let has_no_list =
            |own: &&&Snapshot| self.broken.contains(&own.snapshot_id) && !self.lists.contains_key(&own.snapshot_id);
        let skipped: Vec<_> = line.iter().take_while(has_no_list).copied().collect();
        let base = line.get(skipped.len()).copied();
        (skipped, base)
    }

    async fn examine_lists(&mut self, exam: &Examination) -> Result<()> {
        let mut snapshots = self.table.metadata.snapshots.clone();
        snapshots.sort_by_key(|snapshot| (snapshot.sequence_number, snapshot.timestamp_ms));
        let heads: Vec<_> = snapshots.iter().map(|snapshot| self.is_head(snapshot.snapshot_id)).collect();
        let read = async |(snapshot, is_head): (&Snapshot, bool)| {
            let Some(uri) = &snapshot.manifest_list else {
                let unlisted = snapshot.manifests.iter().flatten().cloned();
                return Ok(Reading::Whole(unlisted.map(|path| Listed::unread(path, snapshot.snapshot_id)).collect()));
            };
            exam.read(uri, is_head, async || list_of(&exam.view, snapshot).await).await
        };
        let mut readings = stream::iter(snapshots.iter().zip(heads)).map(read).buffered(PARALLEL_READS);
        let mut harmed = Vec::new();
        for snapshot in &snapshots {
            match readings.try_next().await? {
                Some(Reading::Whole(list)) => self.learn_list(snapshot.snapshot_id, list),
                Some(Reading::Restored(list, harm)) => {
                    self.learn_list(snapshot.snapshot_id, list);
                    harmed.push((snapshot, harm, Remedy::Version));
                }
                Some(Reading::Lost(harm)) => harmed.push((snapshot, harm, Remedy::Loss)),
                None => {}
            }
        }
        for (snapshot, _, remedy) in harmed.iter_mut().filter(|(.., remedy)| *remedy == Remedy::Loss) {
            if self.rebuild_list(exam, snapshot).await? {
                *remedy = Remedy::Rebuild;
            } else {
                self.broken.insert(snapshot.snapshot_id);
            }
        }
        for (snapshot, harm, remedy) in harmed {
            self.note_list(exam, snapshot, harm, remedy).await?;
        }
        Ok(())
    }

    async fn note_list(&self, exam: &Examination, snapshot: &Snapshot, harm: Harm, remedy: Remedy) -> Result<()> {
        let (id, uri) = (snapshot.snapshot_id, snapshot.manifest_list.clone().unwrap_or_default());
        let summary = self.table.summaries()?.remove(&id).unwrap_or_default();
        let number = |key: &str| lists::number(&summary, key);
        let mut damage = Damage::new(&uri, FileKind::ManifestList, harm, remedy);
        (damage.snapshots, damage.rows) = (vec![id], number("total-records"));
        let branches = self.table.metadata.refs.iter().filter(|(_, own)| !own.is_tag());
        let mut falling = branches.map(|(name, _)| (name, self.fallback(&self.table, name)));
        let falling = falling.find(|(_, (skipped, _))| skipped.iter().any(|own| own.snapshot_id == id));
        let hopeless = |why| Damage { remedy: Remedy::None, ..damage.clone() }.saying(why);
        exam.note(match falling {
            _ if remedy != Remedy::Loss => damage,
            _ if lists::may_be_whole(&exam.view, &uri).await? => {
                hopeless("it may be whole, so it is not given up; it is in an unknown codec, or disagrees with its snapshot's summary")
            }
            None => damage,
            Some((_, (_, None))) => hopeless("no earlier snapshot is left to go back to"),
            Some((branch, (_, Some(base)))) => {
                exam.note_returning_rows();
                if branch == MAIN && summary.get("operation").is_none_or(|operation| operation != "replace") {
                    let deletes = ["deleted-records", "added-position-deletes", "added-equality-deletes"];
                    exam.loss().lost_rows += number("added-records").unwrap_or(0);
                    exam.loss().returning_rows += deletes.into_iter().filter_map(number).sum::<u64>();
                }
                damage.saying(format!(
                    "`{branch}` goes back to snapshot {}: what was written since is lost, and what was deleted comes back",
                    base.snapshot_id
                ))
            }
        });
        Ok(())
    }
}
