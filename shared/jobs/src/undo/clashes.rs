//! Holds the rows that are to return against what has been written and deleted since they were dropped.
//!
//! Few tables say what identifies a row, so this goes by evidence, and what it finds is a doubt and not a proof:
//!
//! - A new row has the date of a returning one, and agrees with it in another column. That is how a backfill looks.
//! - A new row has a value that only one returning row had. That is how a key looks that was loaded again.
//! - Such a backfill has been written and deleted again.
//! - Every remaining row with some value has been deleted, and a returning row has it. That is how a deleted key looks.
//!
//! A row that only moved from one file to another is counted as it leaves and as it arrives, and so is neither.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_schema::{DataType, Fields};
use foldhash::HashMap;
use lakesweep_core::{Result, Storage};
use lakesweep_rows::{Batch, Cells, Feed, Filter, Input, LOGICAL, Reading, Shape};
use xxhash_rust::xxh3::xxh3_64;

/// About 250 MB. With more, the doubt stays.
const MOST_VALUES: usize = 7_000_000;

/// Columns whose values are compared together.
struct Probe {
    name: String,
    paths: Vec<Vec<usize>>,
    kind: Kind,
    /// Whether two returning rows have the same values.
    repeats: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// The date's columns, and one more.
    Dated,
    PossibleKey,
    DeclaredKey,
}

/// Where the values of a returning row have been seen.
#[derive(Default)]
struct Seen {
    probe: u16,
    /// Rows that have arrived, less those that have left.
    gained: i32,
    has_left: bool,
    has_arrived: bool,
    has_stayed: bool,
    has_passed: bool,
    /// A row has left that retention did not take.
    was_deleted: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Returning,
    Left,
    Arrived,
    Stayed,
    Passed,
}

/// The files of a table, by what has become of them since just before the drop.
#[derive(Default)]
pub struct Changes {
    pub returning: Vec<Arc<Input>>,
    /// Whether only the aged rows of the returning files return. Their others have then moved to new files.
    pub only_aged_rows: bool,
    pub left: Vec<Arc<Input>>,
    pub arrived: Vec<Arc<Input>>,
    pub stayed: Vec<Arc<Input>>,
    /// Those that arrived, and have since left or lost rows, with all the rows that they came with.
    pub passed: Vec<Arc<Input>>,
}

/// What is looked at besides the rows that share a date.
pub enum Keys {
    None,
    Guessed,
    /// By their ids.
    Declared(Vec<i64>),
}

pub struct Comparison {
    reading: Reading,
    aged: Option<Filter>,
    probes: Vec<Probe>,
    seen: HashMap<u64, Seen>,
}

/// The name, path and type of each column that is not nested any further, and lies in no list or map.
fn leaves(fields: &Fields, above: (&str, &[usize]), found: &mut Vec<(String, Vec<usize>, DataType)>) {
    for (index, field) in fields.iter().enumerate() {
        let name = format!("{}{}", above.0, field.metadata().get(LOGICAL).unwrap_or(field.name()));
        let path = [above.1, &[index]].concat();
        match field.data_type() {
            DataType::Struct(fields) => leaves(fields, (&format!("{name}."), &path), found),
            kind if kind.is_nested() => {}
            kind => found.push((name, path, kind.clone())),
        }
    }
}

/// With no `dates`, only keys are compared. An empty list stands for rows that are all of one date.
fn probes(shape: &Shape, dates: Option<&[Vec<usize>]>, keys: &Keys) -> Vec<Probe> {
    let probe = |name: &str, paths, kind| Probe { name: name.to_owned(), paths, kind, repeats: false };
    let mut columns = Vec::new();
    leaves(&shape.fields, ("", &[]), &mut columns);
    if let Keys::Declared(ids) = keys
        && let Some(paths) = ids.iter().map(|id| shape.path_of_id(*id)).collect::<Option<Vec<_>>>()
    {
        let names: Vec<_> =
            columns.iter().filter(|(_, path, _)| paths.contains(path)).map(|(name, ..)| name.as_str()).collect();
        return vec![probe(&names.join("`, `"), paths, Kind::DeclaredKey)];
    }
    let row_ids = shape.data_columns..shape.written_columns();
    columns.retain(|(_, path, _)| !row_ids.contains(&path[0]) && !dates.is_some_and(|dates| dates.contains(path)));
    let mut probes = Vec::new();
    for (name, path, kind) in &columns {
        probes.extend(dates.map(|dates| probe(name, [dates, std::slice::from_ref(path)].concat(), Kind::Dated)));
        let could_be_key = kind.is_integer()
            || matches!(
                kind,
                DataType::Utf8 | DataType::Binary | DataType::FixedSizeBinary(_) | DataType::Decimal128(_, 0)
            );
        if could_be_key && !matches!(keys, Keys::None) {
            probes.push(probe(name, vec![path.clone()], Kind::PossibleKey));
        }
    }
    if columns.is_empty() {
        probes.extend(dates.map(|dates| probe("date", dates.to_vec(), Kind::Dated)));
    }
    probes
}

impl Comparison {
    /// `aged` tells the rows that the drop was after, if its columns are known.
    pub fn of_table(storage: Arc<dyn Storage>, shape: Arc<Shape>, aged: Option<Filter>, keys: &Keys) -> Self {
        let probes = probes(&shape, aged.as_ref().map(|filter| filter.paths()).as_deref(), keys);
        Self { reading: Reading::new(storage, shape, 8 << 20), aged, probes, seen: HashMap::default() }
    }

    /// For the files of one dated folder.
    pub fn of_one_date(storage: Arc<dyn Storage>, shape: Arc<Shape>) -> Self {
        Self { probes: probes(&shape, Some(&[]), &Keys::None), ..Self::of_table(storage, shape, None, &Keys::None) }
    }

    /// What speaks against the undo, if anything does.
    pub async fn find_doubt(mut self, changes: Changes) -> Result<Option<String>> {
        let only_aged = changes.only_aged_rows;
        if !self.scan(&changes.returning, Side::Returning, |is_aged| is_aged || !only_aged).await? {
            return Ok(Some(
                "rows have been written or deleted since, and too many would return to compare them".into(),
            ));
        }
        if only_aged {
            self.scan(&changes.returning, Side::Left, |is_aged| !is_aged).await?;
        }
        self.scan(&changes.left, Side::Left, |_| true).await?;
        self.scan(&changes.arrived, Side::Arrived, |_| true).await?;
        self.scan(&changes.passed, Side::Passed, |_| true).await?;
        // The files that have not changed are read only if they could take a doubt away.
        if self.doubts().all(|(kind, _)| kind == Kind::PossibleKey) && self.doubts().next().is_some() {
            self.scan(&changes.stayed, Side::Stayed, |_| true).await?;
        }
        let doubts: HashSet<_> = self.doubts().map(|(_, doubt)| doubt).collect();
        Ok(doubts
            .into_iter()
            .min()
            .map(|(probe, is_duplicate)| self.describe(&self.probes[usize::from(probe)], is_duplicate)))
    }

    /// Each with its probe, and whether it is about a duplicate.
    fn doubts(&self) -> impl Iterator<Item = (Kind, (u16, bool))> {
        self.seen.values().filter_map(|seen| {
            let Probe { kind, repeats, .. } = self.probes[usize::from(seen.probe)];
            let was_unique = !(repeats || seen.has_left || seen.has_stayed);
            let is_duplicate = seen.gained > 0 && (kind != Kind::PossibleKey || was_unique);
            let is_deleted = kind == Kind::PossibleKey && seen.was_deleted && !seen.has_arrived && !seen.has_stayed;
            let came_and_went = kind != Kind::PossibleKey && seen.has_passed && !seen.has_left && !seen.has_arrived;
            (is_duplicate || is_deleted || came_and_went).then_some((kind, (seen.probe, is_duplicate)))
        })
    }

    /// No value is named: it may be a person's.
    fn describe(&self, Probe { name, kind, .. }: &Probe, is_duplicate: bool) -> String {
        match (is_duplicate, kind) {
            (true, Kind::Dated) => format!(
                "rows with the same date and `{name}` as dropped ones have been written since, so the undo may make duplicates"
            ),
            (true, _) => format!(
                "rows with the same `{name}` as dropped ones have been written since, so the undo may make duplicates"
            ),
            (false, Kind::Dated | Kind::DeclaredKey) => format!(
                "rows with the same `{name}` as dropped ones have been written and deleted since, and the undo would bring them back"
            ),
            (false, Kind::PossibleKey) => format!(
                "every row with a certain `{name}` has been deleted since, and the undo would bring back others that have it"
            ),
        }
    }

    /// Takes in the visible rows that `counts` picks by whether they are aged. `false` if there is no room for them.
    async fn scan(&mut self, files: &[Arc<Input>], side: Side, counts: impl Fn(bool) -> bool) -> Result<bool> {
        let mut files = files.to_vec();
        files.sort_by_key(|file| file.partition);
        let mut feed = Feed::new(self.reading.clone(), files, self.aged.clone());
        let mut key = Vec::new();
        while let Some(Batch { columns, visible, matching, .. }) = feed.next().await? {
            for (index, probe) in (0u16..).zip(&mut self.probes) {
                let cells = probe.paths.iter().map(|path| Cells::at(&columns, path)).collect::<Result<Vec<_>>>()?;
                for row in visible.set_indices().filter(|row| counts(matching.value(*row))) {
                    // That two rows both lack a value says nothing.
                    if cells.last().is_none_or(|cells| cells.get(row).is_none()) {
                        continue;
                    }
                    key.clear();
                    key.extend(index.to_le_bytes());
                    cells.iter().for_each(|cells| cells.append_key(row, &mut key));
                    let id = xxh3_64(&key);
                    if side == Side::Returning {
                        probe.repeats |= self.seen.insert(id, Seen { probe: index, ..Seen::default() }).is_some();
                    } else if let Some(seen) = self.seen.get_mut(&id) {
                        seen.note(side, matching.value(row));
                    }
                }
                if self.seen.len() > MOST_VALUES {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}

impl Seen {
    fn note(&mut self, side: Side, is_aged: bool) {
        self.gained = self.gained.saturating_add(i32::from(side == Side::Arrived) - i32::from(side == Side::Left));
        self.has_left |= side == Side::Left;
        self.was_deleted |= side == Side::Left && !is_aged;
        self.has_arrived |= side == Side::Arrived;
        self.has_stayed |= side == Side::Stayed;
        self.has_passed |= side == Side::Passed;
    }
}

/// Rows that cannot be compared leave the doubt standing.
pub fn or_doubt(comparison: Result<Option<String>>) -> Result<Option<String>> {
    match comparison {
        Err(error) if error.is_lasting() => Ok(Some(format!(
            "what has been written since may clash with the dropped rows, and cannot be compared with them ({error})"
        ))),
        other => other,
    }
}
