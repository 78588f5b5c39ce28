//! Which delete files apply to a data file, found without holding each of them against it.

use std::cmp::{Ordering, Reverse};
use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use lakesweep_rows::{Mask, MaskList, Masks};

use super::inventory::Item;
use super::ranges::{Range, are_apart, hull};
use crate::change::Entry;

/// A file with more equality deletes than this is due for a rewrite anyway. It is given every later one, also those
/// whose bounds show that they hide none of its rows.
const MOST_LISTED: usize = 32;
const FAN_OUT: usize = 8;

/// A tree of equality deletes in the order of their lower bounds.
struct Node<'a> {
    ranges: Vec<Range>,
    latest: &'a Entry,
    delete: Option<&'a Item>,
    below: Vec<Node<'a>>,
}

impl<'a> Node<'a> {
    fn of(deletes: &[&'a Item]) -> Self {
        if let [delete] = deletes {
            return Self { ranges: delete.ranges.clone(), latest: &delete.entry, delete: Some(delete), below: vec![] };
        }
        let below: Vec<_> = deletes.chunks(deletes.len().div_ceil(FAN_OUT)).map(Self::of).collect();
        let ranges = below[1..].iter().fold(below[0].ranges.clone(), |ranges, node| hull(ranges, &node.ranges));
        let latest = below.iter().map(|node| node.latest).max_by_key(|entry| entry.sequence).unwrap_or(below[0].latest);
        Self { ranges, latest, delete: None, below }
    }

    /// It stops once it has found more than [`MOST_LISTED`].
    fn find(&self, data: &Item, found: &mut Vec<&'a Item>) {
        if found.len() <= MOST_LISTED
            && self.latest.applies_at(data.entry.sequence)
            && !are_apart(&self.ranges, &data.ranges)
        {
            found.extend(self.delete);
            self.below.iter().for_each(|node| node.find(data, found));
        }
    }
}

/// Equality deletes that differ only in their keys and their age.
struct Pile<'a> {
    newest_first: Vec<&'a Item>,
    masks: Arc<MaskList>,
    tree: Node<'a>,
}

impl<'a> Pile<'a> {
    fn of(mut deletes: Vec<&'a Item>) -> Self {
        let lower = |delete: &&'a Item| delete.ranges.first().map(Range::start);
        deletes.sort_by(|a, b| lower(a).partial_cmp(&lower(b)).unwrap_or(Ordering::Equal));
        let tree = Node::of(&deletes);
        deletes.sort_by_key(|delete| Reverse(delete.entry.sequence));
        let masks = MaskList::from(Vec::from_iter(deletes.iter().filter_map(|delete| delete.mask.clone())));
        Self { newest_first: deletes, masks: Arc::new(masks), tree }
    }
}

/// The delete files, by what they can apply to.
#[derive(Default)]
pub struct Deletes<'a> {
    by_path: HashMap<u128, Vec<&'a Item>>,
    /// Position deletes that we cannot read, by partition.
    unread: HashMap<u128, Vec<&'a Item>>,
    /// By partition. `None` for those that apply to all.
    piles: HashMap<Option<u128>, Vec<Pile<'a>>>,
}

#[derive(Default)]
pub struct Applying {
    pub masks: Masks,
    /// What keeps us from applying them faithfully.
    pub flaw: Option<&'static str>,
}

/// Where a partition column has been widened, its values are spelled in two ways.
fn may_be_of_one_partition(delete: &Item, data: &Item) -> bool {
    delete.entry.path.is_none() && delete.entry.partition == data.entry.partition && delete.widths != data.widths
}

fn reaches(delete: &Item, data: &Item) -> bool {
    delete.entry.path.is_some()
        || (delete.entry.is_equality && delete.entry.global)
        || delete.partition == data.partition
        || may_be_of_one_partition(delete, data)
}

fn flaw(delete: &Item, data: &Item) -> Option<&'static str> {
    let is_doubtful = delete.entry.is_equality && may_be_of_one_partition(delete, data);
    delete.flaw.or(is_doubtful.then_some("a file with equality deletes from before a partition column was widened"))
}

impl<'a> Deletes<'a> {
    pub fn new(files: impl Iterator<Item = &'a Item>) -> Self {
        let (mut deletes, mut alike) = (Self::default(), IndexMap::<_, Vec<_>>::new());
        for item in files {
            if let Some(Mask::Equality { ids, .. }) = item.mask.as_deref() {
                let scope = (!item.entry.global).then_some(item.entry.partition);
                alike.entry((scope, item.partition, item.widths, item.flaw, ids)).or_default().push(item);
            } else if item.targets.is_empty() && item.flaw.is_some() {
                deletes.unread.entry(item.entry.partition).or_default().push(item);
            } else {
                item.targets.iter().for_each(|path| deletes.by_path.entry(*path).or_default().push(item));
            }
        }
        alike
            .into_iter()
            .for_each(|((scope, ..), items)| deletes.piles.entry(scope).or_default().push(Pile::of(items)));
        deletes
    }

    pub fn of(&self, data: &Item) -> Applying {
        let by_path = data.entry.path.and_then(|path| self.by_path.get(&path));
        let by_position = by_path.into_iter().chain(self.unread.get(&data.entry.partition)).flatten().copied();
        let mut listed: Vec<_> = by_position
            .filter(|delete| delete.entry.applies_at(data.entry.sequence) && reaches(delete, data))
            .collect();
        let mut applying = Applying::default();
        let piles = [Some(data.entry.partition), None].into_iter().filter_map(|scope| self.piles.get(&scope)).flatten();
        for pile in piles.filter(|pile| reaches(pile.newest_first[0], data)) {
            let mut found = Vec::new();
            pile.tree.find(data, &mut found);
            if found.len() > MOST_LISTED {
                let later = pile.newest_first.partition_point(|delete| delete.entry.applies_at(data.entry.sequence));
                applying.masks.share(&pile.masks, later);
                applying.flaw = applying.flaw.or(flaw(found[0], data));
            } else {
                listed.append(&mut found);
            }
        }
        applying.flaw = applying.flaw.or_else(|| listed.iter().find_map(|delete| flaw(delete, data)));
        applying.masks.listed = listed.iter().filter_map(|delete| delete.mask.clone()).collect();
        applying
    }
}
