//! A file's columns as the table's readers see them today: renamed, reordered, widened, added or dropped since.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Float64Array, Int64Array, ListArray, MapArray,
    StringArray, StructArray, new_null_array,
};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{DataType, Field};
use lakesweep_core::{Error, Refusal, Result};

use crate::PartitionValue;
use crate::cells::{from_big_endian, relabel};
use crate::naming::{Found, find_columns};
use crate::shape::{DEFAULT, Shape, TEXT, VARIANT};

/// The cause is left out: it may quote a value.
fn misfit(wanted: &Field, stored: &DataType) -> Error {
    Refusal::NotRewritable(format!(
        "the column `{}`, stored as {stored} where the table has {},",
        wanted.name(),
        wanted.data_type()
    ))
    .into()
}

fn cast(array: &dyn Array, wanted: &Field) -> Result<ArrayRef> {
    let strictly = |kind: &DataType| {
        cast_with_options(array, kind, &CastOptions { safe: false, ..CastOptions::default() })
            .map_err(|_| misfit(wanted, array.data_type()))
    };
    match wanted.data_type() {
        // A zone only labels the numbers.
        kind @ DataType::Timestamp(unit, _) => relabel(&strictly(&DataType::Timestamp(*unit, None))?, kind),
        kind => strictly(kind),
    }
}

fn repeated(bytes: &[u8], wanted: &Field, rows: usize) -> Result<ArrayRef> {
    cast(&BinaryArray::from_iter_values(std::iter::repeat_n(bytes, rows)), wanted)
}

/// Iceberg spells bytes and UUIDs in hexadecimal.
fn from_hex(text: &str) -> Option<Vec<u8>> {
    let digits = text.replace('-', "");
    (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok()).collect()
}

/// A column that the file does not have.
pub fn absent(wanted: &Field, rows: usize) -> Result<ArrayRef> {
    let Some(text) = wanted.metadata().get(DEFAULT) else { return Ok(new_null_array(wanted.data_type(), rows)) };
    let refuse = || Refusal::NotRewritable(format!("the default value of the column `{}`", wanted.name()));
    match wanted.data_type() {
        _ if wanted.metadata().contains_key(TEXT) => repeated(text.as_bytes(), wanted, rows),
        DataType::Binary | DataType::FixedSizeBinary(_) => repeated(&from_hex(text).ok_or_else(refuse)?, wanted, rows),
        // A struct's own default can only say that its fields have theirs.
        DataType::Struct(fields) if text == "{}" => {
            let children = fields.iter().map(|field| absent(field, rows)).collect::<Result<_>>()?;
            Ok(Arc::new(StructArray::try_new(fields.clone(), children, None).map_err(|_| refuse())?))
        }
        kind if kind.is_nested() => Err(refuse().into()),
        _ => cast(&StringArray::from_iter_values(std::iter::repeat_n(text, rows)), wanted),
    }
}

/// A column that only the file's partition has.
pub fn from_partition(value: &PartitionValue, wanted: &Field, rows: usize) -> Result<ArrayRef> {
    let kind = wanted.data_type();
    match (value, kind) {
        (PartitionValue::Null, _) => Ok(new_null_array(kind, rows)),
        (PartitionValue::Number(number), _) if kind.primitive_width() == Some(4) => relabel(
            &cast(&Int64Array::from_value(*number, rows), &wanted.clone().with_data_type(DataType::Int32))?,
            kind,
        ),
        (PartitionValue::Number(number), _) => relabel(&Int64Array::from_value(*number, rows), kind),
        (PartitionValue::Bytes(bytes), DataType::Boolean) => {
            Ok(Arc::new(BooleanArray::from(vec![bytes[..] != [0]; rows])))
        }
        (PartitionValue::Bytes(bytes), DataType::Float32 | DataType::Float64) => {
            let single = bytes[..].try_into().map(|four| f32::from_le_bytes(four).into());
            let number = single.or_else(|_| bytes[..].try_into().map(f64::from_le_bytes));
            cast(&Float64Array::from_value(number.map_err(|_| misfit(wanted, &DataType::Binary))?, rows), wanted)
        }
        (PartitionValue::Bytes(bytes), DataType::Decimal128(..)) => {
            relabel(&Decimal128Array::from_value(from_big_endian(bytes), rows), kind)
        }
        (PartitionValue::Bytes(bytes), _) => repeated(bytes, wanted, rows),
    }
}

pub fn is_promotion(stored: &DataType, wanted: &DataType) -> bool {
    use DataType::{Binary, Date32, Decimal128, FixedSizeBinary, Float32, Float64, Time32, Time64, Timestamp, Utf8};
    match (stored, wanted) {
        (Decimal128(_, from), Decimal128(_, to)) => from <= to,
        (Float32, Float64) | (Date32 | Timestamp(..), Timestamp(..)) | (Time32(_) | Time64(_), Time64(_)) => true,
        (Binary, Utf8 | FixedSizeBinary(_)) | (Utf8 | FixedSizeBinary(_), Binary) => true,
        _ => stored.is_integer() && (wanted.is_integer() || matches!(wanted, Float64 | Decimal128(..))),
    }
}

pub fn conform(array: &ArrayRef, wanted: &Field, shape: &Shape) -> Result<ArrayRef> {
    let stored = array.data_type();
    let misfit = || misfit(wanted, stored);
    Ok(match (stored, wanted.data_type()) {
        (DataType::Null, kind) => new_null_array(kind, array.len()),
        (DataType::Struct(own), _) if wanted.metadata().contains_key(VARIANT) && own.find("typed_value").is_some() => {
            return Err(Refusal::NotRewritable(format!("the shredded variant `{}`", wanted.name())).into());
        }
        (DataType::Struct(own), DataType::Struct(fields)) => {
            let child = |(field, found): (&Arc<Field>, Found)| match found.position(field)? {
                Some(index) => conform(array.as_struct().column(index), field, shape),
                None => absent(field, array.len()),
            };
            let children = fields.iter().zip(find_columns(fields, own, shape)).map(child).collect::<Result<_>>()?;
            Arc::new(StructArray::try_new(fields.clone(), children, array.nulls().cloned()).map_err(|_| misfit())?)
        }
        (DataType::List(_), DataType::List(item)) => {
            let list = array.as_list::<i32>();
            let items = conform(list.values(), item, shape)?;
            Arc::new(
                ListArray::try_new(item.clone(), list.offsets().clone(), items, list.nulls().cloned())
                    .map_err(|_| misfit())?,
            )
        }
        (DataType::Map(..), DataType::Map(entry, _)) => {
            let (map, DataType::Struct(pair)) = (array.as_map(), entry.data_type()) else { return Err(misfit()) };
            let halves =
                [map.keys(), map.values()].into_iter().zip(pair).map(|(half, field)| conform(half, field, shape));
            let entries =
                StructArray::try_new(pair.clone(), halves.collect::<Result<_>>()?, None).map_err(|_| misfit())?;
            Arc::new(
                MapArray::try_new(entry.clone(), map.offsets().clone(), entries, map.nulls().cloned(), false)
                    .map_err(|_| misfit())?,
            )
        }
        (_, kind) if stored == kind => array.clone(),
        (_, kind) if is_promotion(stored, kind) => cast(array, wanted)?,
        _ => return Err(misfit()),
    })
}
