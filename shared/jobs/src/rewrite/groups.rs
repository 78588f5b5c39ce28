//! Which files are worth a rewrite, and which are rewritten together. A pure function.

use std::sync::Arc;

use indexmap::IndexMap;
use lakesweep_core::storage::Protection;
use lakesweep_engine::tasks::load_of;
use lakesweep_rows::{Input, Layout, LayoutOrigin, Touched};

/// A group is one core's work, and must fit in the time that a function keeps in hand.
const GROUP_BYTES: u64 = 512 << 20;
const GROUP_FILES: usize = 1000;
const SMALL_GROUP_BYTES: u64 = 8 << 20;
/// Deletes are worth folding into a file when they hide this share of its rows, or lie in this many files.
const DELETED_SHARE: f64 = 0.2;
pub const MANY_DELETE_FILES: usize = 10;
/// A file of some size is rewritten only along with new bytes of at least this share of its own. Each byte is then
/// written a few times in all, however many small commits there are.
const GROWTH: f64 = 0.25;
/// Rewriting less than this costs about as much as looking at it.
const TRIFLE: u64 = 256 << 10;

pub struct Candidate {
    pub input: Arc<Input>,
    /// It holds rows that are to go.
    pub forced: bool,
    /// Compaction may take it.
    pub mergeable: bool,
    /// The rows that deletes hide, at most.
    pub hidden_rows: u64,
    /// Equal for files that are protected alike. Others are never merged.
    pub protection: usize,
}

pub struct Group {
    pub inputs: Vec<Arc<Input>>,
    pub merges: bool,
    /// That of its new files.
    pub protection: Protection,
    /// For each input, the row groups that lose rows, if that is known.
    pub touched: Vec<Option<Touched>>,
}

impl Group {
    pub fn of(inputs: Vec<Arc<Input>>, merges: bool) -> Self {
        Self { inputs, merges, protection: Protection::default(), touched: Vec::new() }
    }

    pub fn bytes(&self) -> u64 {
        self.inputs.iter().map(|input| input.size).sum()
    }

    /// Whether its job takes little memory: it holds neither deletes nor a sort.
    pub fn is_small(&self) -> bool {
        !self.merges && self.bytes() <= SMALL_GROUP_BYTES && self.inputs.iter().all(|input| input.masks.is_empty())
    }
}

pub struct Packing<'a> {
    pub target: u64,
    pub min_files: usize,
    pub layout: Option<&'a Layout>,
    /// Whether a sort may take a whole partition, however long that takes.
    pub has_time: bool,
    /// What is left of the bytes that the run may compact.
    pub allowance: u64,
    /// Small files that lose rows are joined into groups of up to about this load. At 0 each is rewritten alone.
    pub joined_load: u64,
}

fn bytes(files: &[&Candidate]) -> u64 {
    files.iter().map(|file| file.input.size).sum()
}

pub fn hides_much(input: &Input, hidden_rows: u64) -> bool {
    hidden_rows > 0 && input.rows.is_none_or(|rows| hidden_rows as f64 >= rows as f64 * DELETED_SHARE)
}

impl Packing<'_> {
    pub fn groups(&self, candidates: &[Candidate]) -> Vec<Group> {
        let mut partitions = IndexMap::<_, Vec<&Candidate>>::new();
        for candidate in candidates.iter().filter(|candidate| candidate.mergeable) {
            partitions.entry((candidate.input.partition, candidate.protection)).or_default().push(candidate);
        }
        let mut chosen: Vec<_> =
            partitions.values().map(|files| self.choose(files)).filter(|due| !due.is_empty()).collect();
        // The worst partitions come first: those where readers open the most files.
        chosen
            .sort_by_key(|files| std::cmp::Reverse(files.iter().map(|file| 1 + file.input.masks.len()).sum::<usize>()));
        let (mut groups, mut left) = (Vec::new(), self.allowance);
        for mut files in chosen {
            if groups.is_empty() && bytes(&files) > left {
                files.sort_by_key(|file| file.input.size);
                let totals =
                    files.iter().scan(0, |total, file| Some(*total + file.input.size).inspect(|sum| *total = *sum));
                let fitting = totals.take_while(|total| *total <= left).count();
                files.truncate(if fitting >= self.min_files { fitting } else { 0 });
            }
            if !files.is_empty() && bytes(&files) <= left {
                left -= bytes(&files);
                groups.extend(self.split(&files));
            }
        }
        let merged: std::collections::HashSet<_> =
            groups.iter().flat_map(|group| &group.inputs).map(Arc::as_ptr).collect();
        let others = candidates.iter().filter(|file| file.forced && !merged.contains(&Arc::as_ptr(&file.input)));
        self.join(others).into_iter().chain(groups).collect()
    }

    /// Groups for files that only lose rows. Small ones take much less room together, since they share dictionaries.
    fn join<'c>(&self, files: impl Iterator<Item = &'c Candidate>) -> Vec<Group> {
        let (mut groups, mut partitions) = (Vec::new(), IndexMap::<_, Vec<_>>::new());
        for Candidate { input, protection, .. } in files {
            if self.joined_load > 0 && input.size <= SMALL_GROUP_BYTES && input.masks.is_empty() {
                partitions.entry((input.partition, protection)).or_default().push(input.clone());
            } else {
                groups.push(Group::of(vec![input.clone()], false));
            }
        }
        let mut joined = Vec::new();
        for inputs in partitions.values() {
            let load: u64 = inputs.iter().map(|input| load_of(input.size)).sum();
            let files_each = inputs.len().div_ceil(load.div_ceil(self.joined_load) as usize);
            joined.extend(inputs.chunks(files_each).map(|own| Group::of(own.to_vec(), false)));
        }
        // With the small ones last, the cores finish together.
        joined.sort_by_cached_key(|group| std::cmp::Reverse(group.bytes()));
        groups.into_iter().chain(joined).collect()
    }

    /// The files of one partition that are worth rewriting, in the table's order.
    fn choose<'c>(&self, files: &[&'c Candidate]) -> Vec<&'c Candidate> {
        let is_trifle = |file: &Candidate| file.input.size < TRIFLE.min(self.target / 16);
        let is_unordered = |file: &Candidate| {
            self.layout.is_some_and(|own| {
                !matches!(own.origin, LayoutOrigin::SortOrder(_)) && file.input.ordered_by != Some(own.mark())
            })
        };
        let must = |file: &Candidate| {
            hides_much(&file.input, file.hidden_rows)
                || file.input.masks.len() >= MANY_DELETE_FILES
                || (!file.input.masks.is_empty() && is_trifle(file))
                || (is_unordered(file) && file.input.size >= 2 * self.target)
        };
        let is_due = |file: &&Candidate| must(file) || is_unordered(file) || file.input.size < self.target / 4 * 3;
        let mut due: Vec<_> = files.iter().copied().filter(is_due).collect();
        // The largest files wait until enough has gathered beside them.
        while let Some((position, largest)) = due.iter().enumerate().max_by_key(|(_, file)| file.input.size)
            && !(is_trifle(largest) || must(largest) || is_unordered(largest))
            && ((bytes(&due) - largest.input.size) as f64) < largest.input.size as f64 * GROWTH
        {
            due.remove(position);
        }
        if due.len() < self.min_files && !due.iter().any(|file| must(file)) {
            return Vec::new();
        }
        // Sorted files overlap the others of their partition, until all are sorted together.
        let is_worth_all = self.has_time && bytes(&due) as f64 >= (bytes(files) - bytes(&due)) as f64 * GROWTH;
        if self.layout.is_some() && is_worth_all { files.to_vec() } else { due }
    }

    /// Groups of about equal size, with at least two files each unless there is only one.
    fn split(&self, files: &[&Candidate]) -> Vec<Group> {
        if self.layout.is_some() && self.has_time {
            return vec![Group::of(files.iter().map(|file| file.input.clone()).collect(), true)];
        }
        let most =
            if self.layout.is_some() { GROUP_BYTES } else { GROUP_BYTES.min(16 * self.target) }.max(2 * self.target);
        let total = bytes(files);
        let share = total / total.div_ceil(most).max(1);
        let (mut groups, mut bytes) = (Vec::<Group>::new(), 0);
        for (index, file) in files.iter().enumerate() {
            let is_full =
                |group: &Group| group.inputs.len() >= GROUP_FILES || (bytes >= share && group.inputs.len() > 1);
            match groups.last_mut().filter(|group| !is_full(group) || index + 1 == files.len()) {
                Some(group) => group.inputs.push(file.input.clone()),
                None => {
                    groups.push(Group::of(vec![file.input.clone()], true));
                    bytes = 0;
                }
            }
            bytes += file.input.size;
        }
        groups
    }
}
