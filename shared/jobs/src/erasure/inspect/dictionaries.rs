//! People in the dictionaries of a Parquet file, whether or not a row uses the entry.

use std::sync::Arc;

use arrow_array::{ArrayRef, BinaryArray, new_null_array};
use arrow_schema::{DataType, Fields};
use lakesweep_core::{Error, Location, Result, Storage};
use lakesweep_people::{Finder, Finding, Lookout};
use parquet::basic::Type;
use parquet::column::page::{Page, PageReader};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::serialized_reader::SerializedPageReader;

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

/// Each entry is judged as a row that has nothing else would be, and counts as no row.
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
        let rows = entries.iter().len();
        let mut columns: Vec<ArrayRef> = fields.iter().map(|field| new_null_array(field.data_type(), rows)).collect();
        columns[root] = Arc::new(entries);
        finder.rows(&columns, rows, |_, hit| finding.add(hit))?;
        finder.leftovers(&columns, |hit| finding.add(hit));
    }
    Ok(())
}
