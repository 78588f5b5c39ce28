//! Whose each row of a batch is. The scan, the rewrite of a table and the rewrite of a plain file all ask this.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use arrow_schema::{DataType, Fields};
use lakesweep_core::Result;
use lakesweep_rows::{Cells, RowTest, Scalar, field_id};

use crate::columns::{Column, KeyType};
use crate::subject::{Hit, SHORTEST_TELLING, Subject, Value, Verdict, typed_number};

/// Iceberg keeps the ids from here up for row positions and lineage.
const FIRST_RESERVED_ID: i64 = 2_147_483_447;

/// A stored column that is no struct.
struct Leaf {
    path: Vec<usize>,
    name: String,
    id: Option<i64>,
    kind: DataType,
}

fn leaves(fields: &Fields, path: &[usize], prefix: &str, found: &mut Vec<Leaf>) {
    for (index, field) in fields.iter().enumerate() {
        let (path, name) = ([path, &[index]].concat(), format!("{prefix}{}", field.name()));
        match field.data_type() {
            DataType::Struct(inner) => leaves(inner, &path, &format!("{name}."), found),
            kind => found.push(Leaf { path, name, id: field_id(field), kind: kind.clone() }),
        }
    }
}

fn has_text(kind: &DataType) -> bool {
    match kind {
        DataType::Struct(fields) => fields.iter().any(|field| has_text(field.data_type())),
        DataType::List(inner) | DataType::Map(inner, _) => has_text(inner.data_type()),
        other => matches!(other, DataType::Utf8 | DataType::Binary | DataType::FixedSizeBinary(16)),
    }
}

/// Visits every text in one row of an array, however deep it lies.
fn for_each_text(array: &dyn Array, row: usize, visit: &mut dyn FnMut(&[u8])) {
    let each = |items: &dyn Array, offsets: &[i32], visit: &mut dyn FnMut(&[u8])| {
        (offsets[row] as usize..offsets[row + 1] as usize).for_each(|item| for_each_text(items, item, visit));
    };
    match array.data_type() {
        _ if array.is_null(row) => {}
        DataType::Binary => visit(array.as_binary::<i32>().value(row)),
        DataType::Utf8 => visit(array.as_string::<i32>().value(row).as_bytes()),
        DataType::FixedSizeBinary(16) => uuid::Uuid::from_slice(array.as_fixed_size_binary().value(row))
            .into_iter()
            .for_each(|uuid| visit(uuid.to_string().as_bytes())),
        DataType::Struct(_) => array.as_struct().columns().iter().for_each(|inner| for_each_text(inner, row, visit)),
        DataType::List(_) => each(array.as_list::<i32>().values(), array.as_list::<i32>().value_offsets(), visit),
        DataType::Map(..) => each(array.as_map().entries(), array.as_map().value_offsets(), visit),
        _ => {}
    }
}

fn array_at<'a>(columns: &'a [ArrayRef], path: &[usize]) -> &'a ArrayRef {
    path[1..].iter().fold(&columns[path[0]], |array, index| array.as_struct().column(*index))
}

fn value(cells: &Cells, row: usize) -> Value<'_> {
    match (cells.get(row), cells.kind()) {
        (None, _) => Value::Null,
        (Some(Scalar::Int(days)), DataType::Date32) => Value::Typed(typed_number(days, KeyType::Date)),
        (Some(Scalar::Int(unscaled)), DataType::Decimal128(_, scale)) => {
            Value::Typed(typed_number(unscaled, KeyType::Decimal(scale.unsigned_abs().into())))
        }
        (Some(Scalar::Int(number)), _) => Value::Typed(number.to_string()),
        (Some(Scalar::Float(number)), _) => Value::Typed(number.to_string()),
        (Some(Scalar::Bytes(bytes)), DataType::FixedSizeBinary(16)) => {
            uuid::Uuid::from_slice(&bytes).map_or(Value::Null, |uuid| Value::Typed(uuid.to_string()))
        }
        (Some(Scalar::Bytes(std::borrow::Cow::Borrowed(bytes))), _) => Value::of_bytes(bytes),
        (Some(Scalar::Bytes(_)), _) => Value::Null,
    }
}

/// Where one part of an identifier is read from.
enum Source {
    Stored(Vec<usize>),
    /// A partition's value.
    Constant(String),
    Absent,
}

pub struct Finder {
    subject: Arc<Subject>,
    parts: Vec<Source>,
    namesakes: Vec<Vec<usize>>,
    /// The table's columns of text, if an identifier would mean the person even there.
    texts: Vec<Vec<usize>>,
    /// Columns that the table has dropped or never had. No reader sees them, so no row is anybody's because of them.
    leftovers: Vec<Vec<usize>>,
}

impl Finder {
    /// For batches with these `fields`. `constant` gives the value of a column that they lack.
    pub fn new(subject: Arc<Subject>, fields: &Fields, constant: impl Fn(&Column) -> Option<String>) -> Self {
        let mut all = Vec::new();
        leaves(fields, &[], "", &mut all);
        let is_present = |leaf: &Leaf| {
            let is_it = |column: &Column| match leaf.id.zip(column.id) {
                Some((stored, own)) => stored == own,
                // Whatever a variant is stored as lies below its name.
                None => {
                    column.was_called(&leaf.name)
                        || leaf.name.split_once('.').is_some_and(|(top, _)| column.was_called(top))
                }
            };
            subject.present.is_empty() || subject.present.iter().any(is_it)
        };
        let locate = |column: &Column| {
            let by_id = all.iter().find(|leaf| leaf.id.is_some() && leaf.id == column.id);
            let is_unclaimed = |leaf: &&Leaf| leaf.id.is_none() || column.id.is_none() || !is_present(leaf);
            let by_name = |path: &Vec<String>| {
                let name = path.join(".");
                let names = [format!("row.{name}"), format!("partition.{name}"), name];
                all.iter()
                    .filter(is_unclaimed)
                    .find(|leaf| names.iter().any(|name| name.eq_ignore_ascii_case(&leaf.name)))
            };
            let leaf = by_id.or_else(|| column.paths.iter().find_map(by_name));
            leaf.filter(|leaf| !leaf.kind.is_nested()).map(|leaf| leaf.path.clone())
        };
        let source =
            |column: &Column| locate(column).map(Source::Stored).or_else(|| constant(column).map(Source::Constant));
        let parts: Vec<_> =
            subject.columns.iter().map(|column| column.as_ref().and_then(source).unwrap_or(Source::Absent)).collect();
        let namesakes = subject.namesakes.iter().filter_map(locate).collect();
        let has_key = !matches!(parts[subject.people.lead], Source::Absent);

        let (mut texts, mut leftovers) = (Vec::new(), Vec::new());
        for leaf in &all {
            let is_lead = matches!(&parts[subject.people.lead], Source::Stored(path) if *path == leaf.path);
            let is_bookkeeping = leaf.name.starts_with('_') || leaf.id >= Some(FIRST_RESERVED_ID);
            if is_lead || (is_present(leaf) && (has_key || !subject.present.is_empty())) {
                texts.extend((has_text(&leaf.kind) && subject.has_distinctive()).then(|| leaf.path.clone()));
            } else if has_text(&leaf.kind) || (leaf.kind.is_numeric() && !is_bookkeeping) {
                leftovers.push(leaf.path.clone());
            }
        }
        Self { subject, parts, namesakes, texts, leftovers }
    }

    /// The columns that [`Finder::rows`] and [`Finder::leftovers`] look at, in order.
    pub fn all_columns(&self) -> Vec<usize> {
        let all = self.columns().into_iter().chain(self.leftovers.iter().map(|path| path[0]));
        all.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }

    /// The column whose value alone says whose a row is, if no other column can tell of anybody.
    pub fn sole_column(&self) -> Option<usize> {
        let [Source::Stored(path)] = &self.parts[..] else { return None };
        (path.len() == 1 && self.all_columns() == *path).then_some(path[0])
    }

    /// False only for a text in the [`Finder::sole_column`] that is nobody's.
    pub fn may_tell(&self, text: &[u8]) -> bool {
        !self.texts.is_empty() || self.subject.people.checksums().admit(text)
    }

    /// The rows that a quick look at the leading value does not rule out.
    fn suspects(&self, columns: &[ArrayRef], rows: usize, lead: Option<&Cells>) -> BooleanBuffer {
        let people = &*self.subject.people;
        let (Source::Stored(path), Some(cells)) = (&self.parts[people.lead], lead) else {
            return BooleanBuffer::new_set(rows);
        };
        if let Some(texts) = array_at(columns, path).as_binary_opt::<i32>() {
            let (checksums, ends, bytes) = (people.checksums(), texts.value_offsets(), texts.value_data());
            BooleanBuffer::collect_bool(rows, |row| checksums.admit(&bytes[ends[row] as usize..ends[row + 1] as usize]))
        } else if cells.kind().is_integer() {
            let is_known = |row| matches!(cells.get(row), Some(Scalar::Int(own)) if people.numbers().contains(&own));
            BooleanBuffer::collect_bool(rows, is_known)
        } else {
            BooleanBuffer::new_set(rows)
        }
    }

    /// Visits each row that is, or may be, somebody's.
    pub fn rows(&self, columns: &[ArrayRef], rows: usize, mut visit: impl FnMut(usize, Hit)) -> Result<()> {
        let (subject, lead, mut scratch) = (&*self.subject, self.subject.people.lead, String::new());
        let stored =
            |part: &Source| if let Source::Stored(path) = part { Cells::at(columns, path).map(Some) } else { Ok(None) };
        let cells = self.parts.iter().map(stored).collect::<Result<Vec<_>>>()?;
        let namesakes = self.namesakes.iter().map(|path| Cells::at(columns, path)).collect::<Result<Vec<_>>>()?;
        let texts: Vec<_> = self.texts.iter().map(|path| (path, array_at(columns, path))).collect();
        let suspects = self.suspects(columns, rows, cells[lead].as_ref());
        let due =
            if namesakes.is_empty() && texts.is_empty() { suspects.clone() } else { BooleanBuffer::new_set(rows) };
        for row in due.set_indices() {
            let part = |part: usize| match (&cells[part], &self.parts[part]) {
                (Some(cells), _) => value(cells, row),
                (None, Source::Constant(text)) => Value::Text(text.as_str().into()),
                (None, _) => Value::Unknown,
            };
            let by_key = if suspects.value(row) { subject.in_row(&mut scratch, part) } else { None };
            let mut found = by_key;
            for cells in &namesakes {
                let hit = subject.in_row(&mut scratch, |own| if own == lead { value(cells, row) } else { part(own) });
                found = found.max(hit.and_then(|hit| subject.doubted(hit)));
            }
            for (path, array) in texts.iter().filter(|_| by_key.is_none()) {
                // Under a key of several columns, the leading value alone may be anybody's.
                let is_lead = matches!(&self.parts[lead], Source::Stored(own) if own == *path);
                if !is_lead || subject.columns.len() == 1 {
                    for_each_text(array, row, &mut |text| {
                        found = found.max(subject.mentioned_in(text).and_then(|hit| subject.doubted(hit)));
                    });
                }
            }
            found.into_iter().for_each(|hit| visit(row, hit));
        }
        Ok(())
    }

    /// Visits each person in a column that is not the table's.
    pub fn leftovers(&self, columns: &[ArrayRef], mut visit: impl FnMut(Hit)) {
        let (subject, mut previous) = (&*self.subject, Vec::new());
        for array in self.leftovers.iter().map(|path| array_at(columns, path)) {
            let numbers = Cells::of(array).ok().filter(|cells| cells.kind().is_numeric() && subject.people.width == 1);
            for row in 0..array.len() {
                if let Some(Value::Typed(number)) = numbers.as_ref().map(|cells| value(cells, row))
                    && number.len() >= SHORTEST_TELLING
                {
                    subject.in_partition(|_| Value::Typed(number.clone())).into_iter().for_each(&mut visit);
                }
                for_each_text(array, row, &mut |text| {
                    if text == previous {
                        return;
                    }
                    text.clone_into(&mut previous);
                    if text.ends_with(b".parquet") {
                        subject.in_path(&String::from_utf8_lossy(text)).into_iter().for_each(&mut visit);
                    } else {
                        subject.in_text(text, &mut visit);
                    }
                });
            }
        }
    }
}

impl RowTest for Finder {
    fn paths(&self) -> Vec<Vec<usize>> {
        let parts =
            self.parts.iter().filter_map(|part| if let Source::Stored(path) = part { Some(path) } else { None });
        parts.chain(&self.namesakes).chain(&self.texts).cloned().collect()
    }

    fn matches(&self, columns: &[ArrayRef], rows: usize) -> Result<BooleanBuffer> {
        let mut matching = BooleanBufferBuilder::new(rows);
        matching.append_n(rows, false);
        self.rows(columns, rows, |row, hit| matching.set_bit(row, hit.verdict == Verdict::Certain))?;
        Ok(matching.finish())
    }
}
