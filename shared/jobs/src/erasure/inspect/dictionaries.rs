//! People in the dictionaries of a Parquet file, whether or not a row uses the entry.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, BinaryArray, new_null_array};
use arrow_schema::{DataType, Fields};
use futures::future::try_join_all;
use lakesweep_core::{Error, Location, Result, Storage};
use lakesweep_people::{Finder, Finding, Hit, Lookout};
use lakesweep_rows::{CountedTexts, ParquetReader};
use parquet::basic::Type;
use parquet::column::page::{Page, PageReader};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::serialized_reader::SerializedPageReader;

const ENTRIES_AT_ONCE: usize = 8192;

/// `page` is the chunk's dictionary page as it is stored. Each entry is its length and then its bytes.
fn entries(chunk: &ColumnChunkMetaData, page: bytes::Bytes) -> Result<BinaryArray, ParquetError> {
    let alone = chunk.clone().into_builder().set_dictionary_page_offset(Some(0));
    let alone = alone.set_total_compressed_size(page.len() as i64).build()?;
    let Some(Page::DictionaryPage { buf, .. }) =
        SerializedPageReader::new(Arc::new(page), &alone, 0, None)?.get_next_page()?
    else {
        return Err(ParquetError::General("a dictionary is not where the footer says".into()));
    };
    let mut rest = &buf[..];
    let next = || {
        let (length, after) = rest.split_first_chunk()?;
        let entry;
        (entry, rest) = after.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        Some(Some(entry))
    };
    Ok(std::iter::from_fn(next).collect())
}

/// Each of a column's entries is judged as a row that has nothing else would be. `visit` is told which it is, unless the
/// column is not the table's.
fn judge(
    finder: &Finder,
    fields: &Fields,
    (root, entries): (usize, BinaryArray),
    mut visit: impl FnMut(Option<usize>, Hit),
) -> Result<()> {
    let telling = finder.all_columns();
    for first in (0..entries.len()).step_by(ENTRIES_AT_ONCE) {
        let rows = ENTRIES_AT_ONCE.min(entries.len() - first);
        let mut columns = no_values(fields, &telling, rows);
        columns[root] = Arc::new(entries.slice(first, rows));
        finder.rows(&columns, rows, |row, hit| visit(Some(first + row), hit))?;
        finder.leftovers(&columns, |hit| visit(None, hit));
    }
    Ok(())
}

/// Rows of nulls. Only the `typed` columns, which are in order, take memory.
pub fn no_values(fields: &Fields, typed: &[usize], rows: usize) -> Vec<ArrayRef> {
    let kind = |column| if typed.binary_search(&column).is_ok() { fields[column].data_type() } else { &DataType::Null };
    (0..fields.len()).map(|column| new_null_array(kind(column), rows)).collect()
}

/// An entry counts as no row.
pub async fn inspect(
    (lookout, finder): (&Lookout, &Finder),
    (storage, at): (&dyn Storage, &Location),
    (footer, fields): (&ParquetMetaData, &Fields),
    finding: &mut Finding,
) -> Result<()> {
    let chunks = footer.row_groups().iter().flat_map(|group| group.columns().iter().enumerate());
    for (leaf, chunk) in chunks.filter(|(_, chunk)| chunk.column_type() == Type::BYTE_ARRAY) {
        let end = chunk.data_page_offset().unsigned_abs();
        let start = chunk.dictionary_page_offset().map(i64::unsigned_abs);
        let Some(start) = start.filter(|start| (1..end).contains(start)) else { continue };
        let page =
            storage.get(at, Some(start..end)).await?.ok_or_else(|| Error::unreadable(at, "it does not exist"))?;
        let entries = entries(chunk, page).map_err(|error| Error::unreadable(at, error))?;
        let root = footer.file_metadata().schema_descr().get_column_root_idx(leaf);
        if *fields[root].data_type() != DataType::Binary {
            entries.iter().flatten().for_each(|entry| lookout.subject.in_text(entry, |hit| finding.add(hit)));
            continue;
        }
        judge(finder, fields, (root, entries), |_, hit| finding.add(hit))?;
    }
    Ok(())
}

/// The columns whose dictionaries show that they hold nobody, so that their rows need not be read.
pub async fn clean_columns(lookout: &Lookout, finder: &Finder, file: &ParquetReader) -> Result<Vec<usize>> {
    // One part of a longer key says nothing without the others.
    if lookout.subject.columns.len() > 1 {
        return Ok(Vec::new());
    }
    let (schema, fields, telling) = (file.parquet_schema(), file.schema().fields(), finder.all_columns());
    let mut clean = Vec::from_iter((0..schema.num_columns()).map(|leaf| (leaf, schema.get_column_root_idx(leaf))));
    clean.retain(|(_, root)| telling.binary_search(root).is_ok() && *fields[*root].data_type() == DataType::Binary);
    for group in file.row_groups.iter().copied() {
        let texts = try_join_all(clean.iter().map(|(leaf, _)| file.repeated_texts(group, *leaf))).await?;
        for ((leaf, root), texts) in std::mem::take(&mut clean).into_iter().zip(texts) {
            let (Some(texts), mut hits) = (texts, 0) else { continue };
            judge(finder, fields, (root, texts), |_, _| hits += 1)?;
            clean.extend((hits == 0).then_some((leaf, root)));
        }
    }
    Ok(clean.into_iter().map(|(_, root)| root).collect())
}

/// Where one column of texts says whose each row is, its pages are searched as they lie. The row groups that this
/// settles are taken out of those that the `file` is to read.
pub async fn search_sole_column(finder: &Finder, file: &mut ParquetReader, finding: &mut Finding) -> Result<()> {
    let (fields, schema) = (file.schema().fields().clone(), file.parquet_schema());
    let root = finder.sole_column().filter(|root| *fields[*root].data_type() == DataType::Binary);
    let leaf = (0..schema.num_columns()).find(|leaf| Some(schema.get_column_root_idx(*leaf)) == root);
    let Some((root, leaf)) = root.zip(leaf) else { return Ok(()) };
    let count = |row_group, CountedTexts { texts, rows }| {
        judge(finder, &fields, (root, texts), |entry, hit| {
            let rows = entry.map_or(0, |entry| rows[entry]);
            finding.add_rows(hit, rows.into());
            if rows > 0 {
                finding.row_groups.get_or_insert_default().add(row_group);
            }
        })
    };
    file.sift_texts(leaf, |text| finder.may_tell(text), count).await
}
