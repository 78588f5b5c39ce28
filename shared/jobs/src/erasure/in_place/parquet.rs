//! A Parquet file without some of its rows. It is copied value by value under its own schema and footer, so that old
//! time types, old list layouts and Spark's calendars all stay as they were.

use std::sync::Arc;

use bytes::Bytes;
use lakesweep_rows::may_have_spare_entries;
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::column::writer::ColumnCloseResult;
use parquet::data_type::DataType;
use parquet::errors::{ParquetError, Result};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::ColumnDescriptor;
use roaring::RoaringTreemap;

const BATCH_ROWS: usize = 4096;

/// `first` is the position of the row group's first row.
fn copy<T: DataType>(
    mut reader: ColumnReaderImpl<T>,
    writer: &mut SerializedColumnWriter,
    column: &ColumnDescriptor,
    (going, first): (&RoaringTreemap, u64),
) -> Result<()> {
    let (mut next_row, mut stays) = (first, true);
    loop {
        let (mut depths, mut repeats, mut values) = (Vec::new(), Vec::new(), Vec::new());
        let (_, _, levels) = reader.read_records(BATCH_ROWS, Some(&mut depths), Some(&mut repeats), &mut values)?;
        if levels == 0 {
            return Ok(());
        }
        let (mut values, mut kept_depths, mut kept_repeats, mut kept) =
            (values.into_iter(), Vec::new(), Vec::new(), Vec::new());
        for level in 0..levels {
            let (depth, repeat) = (depths.get(level).copied(), repeats.get(level).copied());
            if repeat.unwrap_or(0) == 0 {
                (stays, next_row) = (!going.contains(next_row), next_row + 1);
            }
            let value = if depth.unwrap_or(0) == column.max_def_level() { values.next() } else { None };
            if stays {
                kept_depths.extend(depth);
                kept_repeats.extend(repeat);
                kept.extend(value);
            }
        }
        let (depths, repeats) = (Some(&kept_depths[..]), Some(&kept_repeats[..]));
        let (depths, repeats) =
            (depths.filter(|_| column.max_def_level() > 0), repeats.filter(|_| column.max_rep_level() > 0));
        writer.typed::<T>().write_batch(&kept, depths, repeats)?;
    }
}

pub fn without(bytes: Bytes, going: &RoaringTreemap) -> Result<Vec<u8>> {
    let reader = SerializedFileReader::new(bytes.clone())?;
    let (footer, groups) = (reader.metadata().file_metadata(), reader.metadata().row_groups());
    // A file has page indexes for all of its row groups or for none, and those that are copied whole get none.
    let mut properties = WriterProperties::builder()
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_key_value_metadata(footer.key_value_metadata().cloned());
    for chunk in groups.iter().take(1).flat_map(|group| group.columns()) {
        properties = properties.set_column_compression(chunk.column_path().clone(), chunk.compression());
    }
    let mut writer =
        SerializedFileWriter::new(Vec::new(), footer.schema_descr().root_schema_ptr(), Arc::new(properties.build()))?;
    let (mut first, may_copy_whole) = (0, !may_have_spare_entries(footer));
    for (index, group) in groups.iter().enumerate() {
        let rows = group.num_rows().unsigned_abs();
        let leaving = going.range_cardinality(first..first + rows);
        if leaving < rows {
            let (source, mut target) = (reader.get_row_group(index)?, writer.next_row_group()?);
            for (position, chunk) in group.columns().iter().enumerate() {
                if leaving == 0 && may_copy_whole {
                    let (bytes_written, metadata) = (chunk.compressed_size().unsigned_abs(), chunk.clone());
                    let (bloom_filter, column_index, offset_index) = (None, None, None);
                    let whole = ColumnCloseResult {
                        bytes_written,
                        rows_written: rows,
                        metadata,
                        bloom_filter,
                        column_index,
                        offset_index,
                    };
                    target.append_column(&bytes, whole)?;
                    continue;
                }
                let mut column =
                    target.next_column()?.ok_or_else(|| ParquetError::General("a column is missing".into()))?;
                let (kind, rows) = (chunk.column_descr(), (going, first));
                match source.get_column_reader(position)? {
                    ColumnReader::BoolColumnReader(own) => copy(own, &mut column, kind, rows),
                    ColumnReader::Int32ColumnReader(own) => copy(own, &mut column, kind, rows),
                    ColumnReader::Int64ColumnReader(own) => copy(own, &mut column, kind, rows),
                    ColumnReader::Int96ColumnReader(own) => copy(own, &mut column, kind, rows),
                    ColumnReader::FloatColumnReader(own) => copy(own, &mut column, kind, rows),
                    ColumnReader::DoubleColumnReader(own) => copy(own, &mut column, kind, rows),
                    ColumnReader::ByteArrayColumnReader(own) => copy(own, &mut column, kind, rows),
                    ColumnReader::FixedLenByteArrayColumnReader(own) => copy(own, &mut column, kind, rows),
                }?;
                column.close()?;
            }
            if target.close()?.num_rows().unsigned_abs() != rows - leaving {
                return Err(ParquetError::General("the copy does not have as many rows as were to stay".into()));
            }
        }
        first += rows;
    }
    writer.into_inner()
}
