//! What hides rows of a data file: deletion vectors, position deletes and equality deletes.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use arrow_schema::{DataType, Fields};
use lakesweep_core::{Error, Refusal, Result, Storage, locate};
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use crate::deleted_keys::{Keys, Share};
use crate::rows::Reading;
use crate::{ALIASES, Cells, Input, Scalar, Shape, Visited, field, with_fact};

const VECTOR_MAGIC: u32 = 1_681_511_377;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
        sequence: i64,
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

/// A vector as a file holds it.
pub fn framed(rows: &RoaringTreemap) -> Result<Vec<u8>> {
    let mut bitmap = VECTOR_MAGIC.to_le_bytes().to_vec();
    rows.serialize_into(&mut bitmap).map_err(crate::failed)?;
    Ok([&(bitmap.len() as u32).to_be_bytes()[..], &bitmap, &crc32fast::hash(&bitmap).to_be_bytes()].concat())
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
pub(crate) fn position_fields() -> Fields {
    let column = |name: &str, kind, id| with_fact(field(name, kind, false, Some(id)), ALIASES, Some(name.to_owned()));
    vec![column("file_path", DataType::Utf8, 2_147_483_546), column("pos", DataType::Int64, 2_147_483_545)].into()
}

async fn positions(storage: Arc<dyn Storage>, uri: &str, size: u64, rows: u64) -> Result<ByFile> {
    let fields: Vec<_> = position_fields().iter().map(|own| own.as_ref().clone().with_nullable(true)).collect();
    let shape = Arc::new(Shape { fields: fields.into(), data_columns: 2, ..Shape::default() });
    let file = Input { uri: uri.to_owned(), size, rows: Some(rows), ..Input::default() };
    let mut file = Reading::new(storage, shape, 1 << 20).open(Arc::new(file)).await?;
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

fn key_paths(shape: &Shape, ids: &[i64]) -> Result<Vec<Vec<usize>>> {
    let paths =
        ids.iter().map(|id| shape.path_of_id(*id)).collect::<Option<Vec<_>>>().filter(|paths| !paths.is_empty());
    Ok(paths
        .ok_or_else(|| Refusal::NotRewritable("an equality delete on a column that the table no longer has".into()))?)
}

/// For each set of columns that a file's equality deletes compare, the sequence number from which they apply to it.
fn compared(input: &Input) -> BTreeMap<Vec<i64>, i64> {
    let mut since = BTreeMap::new();
    for mask in input.masks.oldest() {
        let Mask::Equality { ids, sequence, .. } = &**mask else { continue };
        since.entry(ids.clone()).and_modify(|first| *first = *sequence.min(first)).or_insert(*sequence);
    }
    since
}

/// The columns that a file's masks look at.
pub fn columns_for(shape: &Shape, input: &Input) -> Result<Vec<usize>> {
    let paths = compared(input).into_keys().map(|ids| key_paths(shape, &ids)).collect::<Result<Vec<_>>>()?;
    Ok(paths.iter().flatten().map(|path| path[0]).collect())
}

/// Delete files that several data files share are read once.
#[derive(Default)]
pub struct Loaded {
    positions: HashMap<String, ByFile>,
    /// The equality deletes of this partition alone, by the ids of the columns that they compare.
    partition: u128,
    keys: BTreeMap<Vec<i64>, Keys>,
    key_files: Visited,
    share: Share,
}

/// All the masks of one file.
#[derive(Default)]
pub struct Sieve {
    positions: RoaringTreemap,
    since: BTreeMap<Vec<i64>, i64>,
}

impl Loaded {
    /// Its sieves know only this share of the deleted keys.
    pub(crate) fn of_share(share: Share, partition: u128) -> Self {
        Self { share, partition, ..Self::default() }
    }

    fn keys(&mut self, shape: &Shape, ids: &[i64]) -> Result<&mut Keys> {
        Ok(match self.keys.entry(ids.to_vec()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Keys::new(key_paths(shape, ids)?, self.share)),
        })
    }

    /// [`Keys::note_rows`] for each set of columns that the masks of `input` compare.
    pub(crate) fn note_rows(&mut self, shape: &Shape, input: &Input, columns: &[ArrayRef]) -> Result<()> {
        compared(input).into_keys().try_for_each(|ids| self.keys(shape, &ids)?.note_rows(columns))
    }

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

    /// The rows that `masks` hide beyond those that were hidden when `input` was read. `None` if one of those is back.
    pub async fn hidden_since(
        &mut self,
        storage: &Arc<dyn Storage>,
        input: &Input,
        masks: &[Arc<Mask>],
    ) -> Result<Option<RoaringTreemap>> {
        let then = self.positions(storage, &input.uri, &input.masks.listed).await?;
        let now = self.positions(storage, &input.uri, masks).await?;
        Ok(then.is_subset(&now).then(|| now - then))
    }

    pub async fn sieve(&mut self, reading: &Reading, input: &Input) -> Result<Sieve> {
        if std::mem::replace(&mut self.partition, input.partition) != input.partition {
            (self.keys, self.key_files) = Default::default();
        }
        let positions = self.positions(&reading.storage, &input.uri, &input.masks.listed).await?;
        for mask in self.key_files.visit(&input.masks) {
            let Mask::Equality { uri, size, rows, ids, sequence } = &*mask else { continue };
            let file = Input { uri: uri.clone(), size: *size, rows: Some(*rows), ..Input::default() };
            self.keys(&reading.shape, ids)?.read(reading, file, *sequence).await?;
        }
        Ok(Sieve { positions, since: compared(input) })
    }
}

impl Sieve {
    pub(crate) fn of_positions(positions: RoaringTreemap) -> Self {
        Self { positions, ..Self::default() }
    }

    /// Which of `rows` rows, the first at the position `first`, readers see.
    pub fn visible(&self, loaded: &Loaded, columns: &[ArrayRef], first: u64, rows: usize) -> Result<BooleanBuffer> {
        let mut visible = BooleanBufferBuilder::new(rows);
        visible.append_n(rows, true);
        let mut hidden = self.positions.iter();
        hidden.advance_to(first);
        for row in hidden.map(|row| row - first).take_while(|row| *row < rows as u64) {
            visible.set_bit(row as usize, false);
        }
        for (ids, since) in &self.since {
            loaded.keys[ids].for_each_deleted(columns, *since, |row| visible.set_bit(row, false))?;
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
