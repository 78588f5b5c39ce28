//! The masks of one data file. A stream of upserts gives each file the equality deletes of every later commit, so those
//! are kept once, in a list that the files share.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use crate::Mask;

/// What some masks add up to, in whatever order.
#[derive(Clone, Copy, Debug, Default)]
struct Sum {
    digest: u128,
    rows: u64,
}

impl Sum {
    fn of(mask: &Mask) -> Self {
        let mut hasher = Xxh3Default::new();
        mask.hash(&mut hasher);
        Self { digest: hasher.digest128(), rows: mask.rows() }
    }

    fn plus(self, other: Self) -> Self {
        Self { digest: self.digest.wrapping_add(other.digest), rows: self.rows.saturating_add(other.rows) }
    }
}

/// Equality deletes on the same columns, newest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Vec<Arc<Mask>>", into = "Vec<Arc<Mask>>")]
pub struct MaskList {
    masks: Vec<Arc<Mask>>,
    /// For each length, the sum of that many.
    sums: Vec<Sum>,
}

impl From<Vec<Arc<Mask>>> for MaskList {
    fn from(masks: Vec<Arc<Mask>>) -> Self {
        let mut sums = vec![Sum::default()];
        masks.iter().enumerate().for_each(|(index, mask)| sums.push(sums[index].plus(Sum::of(mask))));
        Self { masks, sums }
    }
}

impl From<MaskList> for Vec<Arc<Mask>> {
    fn from(list: MaskList) -> Self {
        list.masks
    }
}

impl MaskList {
    fn id(&self) -> u128 {
        self.sums[self.masks.len()].digest
    }
}

#[derive(Clone, Debug, Default)]
pub struct Masks {
    /// Every mask that is no equality delete is among these.
    pub listed: Vec<Arc<Mask>>,
    /// Lists, each with the number of its first masks that apply.
    pub shared: Vec<(Arc<MaskList>, usize)>,
}

impl FromIterator<Arc<Mask>> for Masks {
    fn from_iter<I: IntoIterator<Item = Arc<Mask>>>(masks: I) -> Self {
        Self { listed: masks.into_iter().collect(), shared: Vec::new() }
    }
}

impl Masks {
    pub fn share(&mut self, list: &Arc<MaskList>, count: usize) {
        self.shared.extend((count > 0).then(|| (list.clone(), count)));
    }

    pub fn len(&self) -> usize {
        self.listed.len() + self.shared.iter().map(|(_, count)| count).sum::<usize>()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Over many files, [`Visited`] and [`MaskSearch`] do the same work without repeating it.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Mask>> {
        self.listed.iter().chain(self.shared.iter().flat_map(|(list, count)| &list.masks[..*count]))
    }

    /// Among these is the oldest equality delete for each set of compared columns.
    pub fn oldest(&self) -> impl Iterator<Item = &Arc<Mask>> {
        self.listed.iter().chain(self.shared.iter().map(|(list, count)| &list.masks[count - 1]))
    }

    fn sum(&self, counts: impl Fn(&Mask) -> bool) -> Sum {
        let listed = self.listed.iter().filter(|mask| counts(mask)).map(|mask| Sum::of(mask));
        listed.chain(self.shared.iter().map(|(list, count)| list.sums[*count])).fold(Sum::default(), Sum::plus)
    }

    /// Equal for the same masks.
    pub fn digest(&self) -> u128 {
        self.sum(|_| true).digest
    }

    fn equality_digest(&self) -> u128 {
        self.sum(|mask| matches!(mask, Mask::Equality { .. })).digest
    }

    pub fn has_equality_deletes_of(&self, other: &Self) -> bool {
        self.equality_digest() == other.equality_digest()
    }

    /// Whether the rest are the same: vectors and position deletes.
    pub fn has_positions_of(&self, other: &Self) -> bool {
        self.digest().wrapping_sub(self.equality_digest()) == other.digest().wrapping_sub(other.equality_digest())
    }

    /// How many deletes they hold.
    pub fn rows(&self) -> u64 {
        let shared = self.shared.iter().map(|(list, count)| list.sums[*count].rows);
        self.listed.iter().map(|mask| mask.rows()).chain(shared).fold(0, u64::saturating_add)
    }
}

/// Goes through the masks of many files, and gives each one once.
#[derive(Default)]
pub struct Visited {
    pub masks: HashSet<Arc<Mask>>,
    /// For each list, how many of its masks have been given.
    reached: HashMap<u128, usize>,
}

impl Visited {
    /// Those that no earlier file had.
    pub fn visit(&mut self, masks: &Masks) -> Vec<Arc<Mask>> {
        let mut new = masks.listed.clone();
        for (list, count) in &masks.shared {
            let reached = self.reached.entry(list.id()).or_default();
            new.extend_from_slice(list.masks.get(*reached..*count).unwrap_or_default());
            *reached = *count.max(reached);
        }
        new.retain(|mask| self.masks.insert(mask.clone()));
        new
    }

    pub fn all<'a>(files: impl IntoIterator<Item = &'a Masks>) -> HashSet<Arc<Mask>> {
        let mut visited = Self::default();
        files.into_iter().for_each(|masks| drop(visited.visit(masks)));
        visited.masks
    }
}

/// Asks of many files whether one of their masks is wanted.
pub struct MaskSearch<F> {
    is_wanted: F,
    /// For each list, the position of the first that is.
    firsts: HashMap<u128, Option<usize>>,
}

impl<F: Fn(&Arc<Mask>) -> bool> MaskSearch<F> {
    pub fn new(is_wanted: F) -> Self {
        Self { is_wanted, firsts: HashMap::new() }
    }

    pub fn finds_in(&mut self, masks: &Masks) -> bool {
        masks.listed.iter().any(&self.is_wanted)
            || masks.shared.iter().any(|(list, count)| {
                let first = self.firsts.entry(list.id()).or_insert_with(|| list.masks.iter().position(&self.is_wanted));
                first.is_some_and(|first| first < *count)
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shared_masks_answer_as_listed_ones_do() {
        let mask = |n: i64| Mask::Equality { uri: n.to_string(), size: 1, rows: n as u64, ids: vec![1], sequence: n };
        let all: Vec<_> = (1..=9).rev().map(mask).map(Arc::new).collect();
        let list = Arc::new(MaskList::from(all.clone()));
        let (mut visited, mut search) = (Visited::default(), MaskSearch::new(|own: &Arc<Mask>| own.rows() == 5));
        for (count, new) in [(3, 3), (0, 0), (7, 4), (4, 0), (9, 2)] {
            let (listed, mut shared) = (all[..count].iter().rev().cloned().collect::<Masks>(), Masks::default());
            shared.share(&list, count);

            assert_eq!((shared.len(), shared.rows(), shared.digest()), (count, listed.rows(), listed.digest()));
            assert_eq!(shared.oldest().next(), listed.listed.first());
            assert_eq!((visited.visit(&shared).len(), visited.visit(&listed).len()), (new, 0));
            assert_eq!(search.finds_in(&shared), count > 4);
        }
    }
}
