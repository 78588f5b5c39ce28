//! What hides rows of a data file: deletion vectors, position deletes and equality deletes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use arrow_schema::{DataType, Fields};
use roaring::RoaringTreemap;

use super::rows::Reading;
use super::{ALIASES, Cells, Input, Scalar, Shape, field, field_id, with_fact};
use crate::storage::{Storage, locate};
use crate::sweep::refusal::Refusal;
use crate::{Error, Result};

pub(super) const VECTOR_MAGIC: u32 = 1_681_511_377;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Mask {
    /// Iceberg and Delta frame a stored vector alike: its length, its bytes and a checksum.
    Vector {
        uri: String,
        offset: u64,
        length: u64,
        rows: u64,
    },
    Inline {
        bytes: Vec<u8>,
        rows: u64,
    },
    Positions {
        uri: String,
        size: u64,
        rows: u64,
    },
    Equality {
        uri: String,
        size: u64,
        rows: u64,
        ids: Vec<i64>,
    },
}

impl Mask {
    /// How many deletes it holds.
    pub fn rows(&self) -> u64 {
        let (Self::Vector { rows, .. }
        | Self::Inline { rows, .. }
        | Self::Positions { rows, .. }
        | Self::Equality { rows, .. }) = self;
        *rows
    }

    pub fn uri(&self) -> Option<&str> {
        match self {
            Self::Vector { uri, .. } | Self::Positions { uri, .. } | Self::Equality { uri, .. } => Some(uri),
            Self::Inline { .. } => None,
        }
    }
}

fn bitmap(bytes: &[u8], rows: u64) -> Option<RoaringTreemap> {
    let bitmap = RoaringTreemap::deserialize_from(bytes.strip_prefix(&VECTOR_MAGIC.to_le_bytes())?).ok()?;
    (bitmap.len() == rows).then_some(bitmap)
}

fn unframe(framed: &[u8]) -> Option<&[u8]> {
    let (length, rest) = framed.split_first_chunk()?;
    let (bytes, checksum) = rest.split_last_chunk()?;
    let whole =
        u32::from_be_bytes(*length) as usize == bytes.len() && u32::from_be_bytes(*checksum) == crc32fast::hash(bytes);
    whole.then_some(bytes)
}

type ByFile = HashMap<Vec<u8>, RoaringTreemap>;

/// The columns of a position delete file.
pub(super) fn position_fields() -> Fields {
    let column = |name: &str, kind, id| with_fact(field(name, kind, false, Some(id)), ALIASES, Some(name.to_owned()));
    vec![column("file_path", DataType::Utf8, 2_147_483_546), column("pos", DataType::Int64, 2_147_483_545)].into()
}

async fn positions(storage: Arc<dyn Storage>, uri: &str, size: u64, rows: u64) -> Result<ByFile> {
    let fields: Vec<_> = position_fields().iter().map(|own| own.as_ref().clone().with_nullable(true)).collect();
    let shape = Arc::new(Shape { fields: fields.into(), data_columns: 2, ..Shape::default() });
    let file = Input { uri: uri.to_owned(), size, rows: Some(rows), ..Input::default() };
    let mut file = Reading { storage, shape, only: None, batch_bytes: 1 << 20 }.open(Arc::new(file)).await?;
    let mut found = ByFile::new();
    while let Some(columns) = file.next().await? {
        let (paths, positions) = (Cells::at(&columns, &[0])?, Cells::at(&columns, &[1])?);
        for row in 0..paths.len() {
            let (Some(Scalar::Bytes(path)), Some(Scalar::Int(position @ 0..))) = (paths.get(row), positions.get(row))
            else {
                return Err(Error::unreadable(uri, "a delete in it has no file or position"));
            };
            match found.get_mut(&*path) {
                Some(known) => known.insert(position as u64),
                None => found.entry(path.into_owned()).or_default().insert(position as u64),
            };
        }
    }
    Ok(found)
}

/// The data files that a position delete file names.
pub async fn referenced_files(storage: Arc<dyn Storage>, uri: &str, size: u64, rows: u64) -> Result<Vec<Vec<u8>>> {
    Ok(positions(storage, uri, size, rows).await?.into_keys().collect())
}

struct Keys {
    paths: Vec<Vec<usize>>,
    deleted: HashSet<Vec<u8>, foldhash::fast::RandomState>,
}

fn for_each_key(columns: &[ArrayRef], paths: &[Vec<usize>], mut visit: impl FnMut(usize, &[u8])) -> Result<()> {
    let cells = paths.iter().map(|path| Cells::at(columns, path)).collect::<Result<Vec<_>>>()?;
    let mut key = Vec::new();
    for row in 0..cells.first().map_or(0, Cells::len) {
        key.clear();
        cells.iter().for_each(|cells| cells.append_key(row, &mut key));
        visit(row, &key);
    }
    Ok(())
}

fn key_paths(shape: &Shape, ids: &[i64]) -> Result<Vec<Vec<usize>>> {
    let paths =
        ids.iter().map(|id| shape.path_of_id(*id)).collect::<Option<Vec<_>>>().filter(|paths| !paths.is_empty());
    Ok(paths
        .ok_or_else(|| Refusal::NotRewritable("an equality delete on a column that the table no longer has".into()))?)
}

/// The columns that a file's masks look at.
pub fn columns_for(shape: &Shape, input: &Input) -> Result<Vec<usize>> {
    let mut columns = Vec::new();
    for mask in &input.masks {
        if let Mask::Equality { ids, .. } = &**mask {
            columns.extend(key_paths(shape, ids)?.iter().map(|path| path[0]));
        }
    }
    Ok(columns)
}

/// Delete files that several data files share are read once.
#[derive(Default)]
pub struct Loaded {
    positions: HashMap<String, ByFile>,
    keys: HashMap<String, Arc<Keys>>,
}

/// All the masks of one file.
pub struct Sieve {
    positions: RoaringTreemap,
    keys: Vec<Arc<Keys>>,
}

impl Loaded {
    /// The rows of the data file `uri` that vectors and position deletes among `masks` hide.
    pub async fn positions(
        &mut self,
        storage: &Arc<dyn Storage>,
        uri: &str,
        masks: &[Arc<Mask>],
    ) -> Result<RoaringTreemap> {
        let (file, mut hidden) = (uri.as_bytes(), RoaringTreemap::new());
        let damaged = || Error::unreadable(format!("the deletion vector of {uri}"), "it is missing or damaged");
        for mask in masks {
            match &**mask {
                Mask::Inline { bytes, rows } => hidden |= bitmap(bytes, *rows).ok_or_else(damaged)?,
                Mask::Vector { uri, offset, length, rows } => {
                    let framed = storage.get(&locate(uri)?, Some(*offset..offset.saturating_add(*length))).await?;
                    hidden |= framed
                        .as_deref()
                        .and_then(unframe)
                        .and_then(|bytes| bitmap(bytes, *rows))
                        .ok_or_else(damaged)?;
                }
                Mask::Positions { uri, size, rows } => {
                    if !self.positions.contains_key(uri) {
                        self.positions.insert(uri.clone(), positions(storage.clone(), uri, *size, *rows).await?);
                    }
                    self.positions[uri].get(file).into_iter().for_each(|own| hidden |= own);
                }
                Mask::Equality { .. } => {}
            }
        }
        Ok(hidden)
    }

    pub async fn sieve(&mut self, reading: &Reading, input: &Input) -> Result<Sieve> {
        let (positions, mut keys) = (self.positions(&reading.storage, &input.uri, &input.masks).await?, Vec::new());
        for mask in &input.masks {
            let Mask::Equality { uri, size, rows, ids } = &**mask else { continue };
            if !self.keys.contains_key(uri) {
                let file = Input { uri: uri.clone(), size: *size, rows: Some(*rows), ..Input::default() };
                self.keys.insert(uri.clone(), Arc::new(Keys::read(reading, file, ids).await?));
            }
            keys.push(self.keys[uri].clone());
        }
        Ok(Sieve { positions, keys })
    }
}

impl Keys {
    async fn read(reading: &Reading, file: Input, ids: &[i64]) -> Result<Self> {
        let paths = key_paths(&reading.shape, ids)?;
        let only: Vec<_> = paths.iter().map(|path| path[0]).collect();
        let must_have = only.iter().filter_map(|column| field_id(&reading.shape.fields[*column])).collect();
        let mut file =
            Reading { only: Some(only), ..reading.clone() }.open(Arc::new(Input { must_have, ..file })).await?;
        let mut deleted = HashSet::default();
        while let Some(columns) = file.next().await? {
            for_each_key(&columns, &paths, |_, key| deleted.extend([key.to_vec()]))?;
        }
        Ok(Self { paths, deleted })
    }
}

impl Sieve {
    /// Which of `rows` rows, the first at the position `first`, readers see.
    pub fn visible(&self, columns: &[ArrayRef], first: u64, rows: usize) -> Result<BooleanBuffer> {
        let mut visible = BooleanBufferBuilder::new(rows);
        visible.append_n(rows, true);
        let mut hidden = self.positions.iter();
        hidden.advance_to(first);
        for row in hidden.map(|row| row - first).take_while(|row| *row < rows as u64) {
            visible.set_bit(row as usize, false);
        }
        for keys in &self.keys {
            for_each_key(columns, &keys.paths, |row, key| {
                if keys.deleted.contains(key) {
                    visible.set_bit(row, false)
                }
            })?;
        }
        Ok(visible.finish())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_damaged_vector_passes_for_a_whole_one() {
        let rows = RoaringTreemap::from_iter([0, 7, 70_000, 1 << 33]);
        let mut bytes = VECTOR_MAGIC.to_le_bytes().to_vec();
        rows.serialize_into(&mut bytes).unwrap();
        let framed = [&(bytes.len() as u32).to_be_bytes()[..], &bytes, &crc32fast::hash(&bytes).to_be_bytes()].concat();
        let read = |framed: &[u8]| unframe(framed).and_then(|bytes| bitmap(bytes, 4));
        assert_eq!(read(&framed), Some(rows));
        for at in 0..framed.len() {
            let mut flipped = framed.clone();
            flipped[at] ^= 0x10;
            assert_eq!((read(&flipped), read(&framed[..at])), (None, None));
        }
        for end in 0..bytes.len() {
            assert_eq!(bitmap(&bytes[..end], 4), None);
        }
    }
}
