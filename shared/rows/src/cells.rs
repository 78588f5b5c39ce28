//! Single values of a column, whatever its type.

use std::borrow::Cow;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type, UInt8Type,
    UInt16Type, UInt32Type, UInt64Type,
};
use arrow_array::{Array, ArrayRef, make_array};
use arrow_buffer::NullBuffer;
use arrow_schema::DataType;
use lakesweep_core::{Refusal, Result};

use crate::failed;

/// Flags, dates, times and unscaled decimals are all whole numbers. Text is bytes.
#[derive(Clone, Debug, PartialEq, PartialOrd)]
pub enum Scalar<'a> {
    Int(i128),
    Float(f64),
    Bytes(Cow<'a, [u8]>),
}

pub struct Cells {
    array: ArrayRef,
    /// Its own, and those of every struct around it.
    nulls: Option<NullBuffer>,
}

/// The same values under another type of the same layout.
pub(crate) fn relabel(array: &dyn Array, kind: &DataType) -> Result<ArrayRef> {
    array.to_data().into_builder().data_type(kind.clone()).build().map(make_array).map_err(failed)
}

/// An unscaled decimal as Avro and Parquet store it.
pub fn from_big_endian(bytes: &[u8]) -> i128 {
    let first = bytes.first().map_or(0, |byte| byte.cast_signed().into());
    bytes.iter().skip(1).fold(first, |number: i128, byte| number << 8 | i128::from(*byte))
}

/// The fewest bytes that [`from_big_endian`] reads back.
pub fn to_big_endian(number: i128) -> Vec<u8> {
    let sign_bits = if number < 0 { number.leading_ones() } else { number.leading_zeros() };
    number.to_be_bytes()[(sign_bits as usize - 1) / 8..].to_vec()
}

pub(crate) fn kind_at(columns: &[ArrayRef], path: &[usize]) -> DataType {
    path[1..].iter().fold(&columns[path[0]], |array, index| array.as_struct().column(*index)).data_type().clone()
}

impl Cells {
    pub fn of(array: &ArrayRef) -> Result<Self> {
        let array = match array.data_type() {
            DataType::Timestamp(..) | DataType::Time64(_) => relabel(array, &DataType::Int64)?,
            DataType::Time32(_) => relabel(array, &DataType::Int32)?,
            DataType::Null | DataType::Boolean | DataType::Date32 | DataType::Decimal128(..) => array.clone(),
            DataType::Float32
            | DataType::Float64
            | DataType::Utf8
            | DataType::Binary
            | DataType::FixedSizeBinary(_) => array.clone(),
            kind if kind.is_integer() => array.clone(),
            kind => return Err(Refusal::Forbidden(format!("values of the type {kind} cannot be compared")).into()),
        };
        Ok(Self { nulls: array.logical_nulls(), array })
    }

    pub fn at(columns: &[ArrayRef], path: &[usize]) -> Result<Self> {
        let astray = || failed("a column is not where the schema says");
        let (first, rest) = path.split_first().ok_or_else(astray)?;
        let (mut array, mut nulls) = (columns.get(*first).ok_or_else(astray)?, None);
        for index in rest {
            nulls = NullBuffer::union(nulls.as_ref(), array.nulls());
            array = array.as_struct_opt().and_then(|fields| fields.columns().get(*index)).ok_or_else(astray)?;
        }
        let cells = Self::of(array)?;
        Ok(Self { nulls: NullBuffer::union(nulls.as_ref(), cells.nulls.as_ref()), ..cells })
    }

    pub fn kind(&self) -> &DataType {
        self.array.data_type()
    }

    pub fn len(&self) -> usize {
        self.array.len()
    }

    pub fn is_empty(&self) -> bool {
        self.array.is_empty()
    }

    pub fn get(&self, row: usize) -> Option<Scalar<'_>> {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return None;
        }
        let array = &self.array;
        Some(match array.data_type() {
            DataType::Utf8 => Scalar::Bytes(array.as_string::<i32>().value(row).as_bytes().into()),
            DataType::Binary => Scalar::Bytes(array.as_binary::<i32>().value(row).into()),
            DataType::FixedSizeBinary(_) => Scalar::Bytes(array.as_fixed_size_binary().value(row).into()),
            DataType::Float32 => Scalar::Float(array.as_primitive::<Float32Type>().value(row).into()),
            DataType::Float64 => Scalar::Float(array.as_primitive::<Float64Type>().value(row)),
            kind => Scalar::Int(match kind {
                DataType::Boolean => array.as_boolean().value(row).into(),
                DataType::Int8 => array.as_primitive::<Int8Type>().value(row).into(),
                DataType::Int16 => array.as_primitive::<Int16Type>().value(row).into(),
                DataType::Int32 => array.as_primitive::<Int32Type>().value(row).into(),
                DataType::Int64 => array.as_primitive::<Int64Type>().value(row).into(),
                DataType::UInt8 => array.as_primitive::<UInt8Type>().value(row).into(),
                DataType::UInt16 => array.as_primitive::<UInt16Type>().value(row).into(),
                DataType::UInt32 => array.as_primitive::<UInt32Type>().value(row).into(),
                DataType::UInt64 => array.as_primitive::<UInt64Type>().value(row).into(),
                DataType::Date32 => array.as_primitive::<Date32Type>().value(row).into(),
                _ => array.as_primitive_opt::<Decimal128Type>()?.value(row),
            }),
        })
    }

    /// Appends bytes that are equal for equal values. Null equals null, and nothing else.
    pub fn append_key(&self, row: usize, key: &mut Vec<u8>) {
        let value = self.get(row);
        key.push(u8::from(value.is_some()));
        match value {
            None => {}
            Some(Scalar::Int(number)) => key.extend(number.to_le_bytes()),
            Some(Scalar::Float(number)) => key.extend(if number.is_nan() { f64::NAN } else { number }.to_le_bytes()),
            Some(Scalar::Bytes(bytes)) => {
                key.extend((bytes.len() as u32).to_le_bytes());
                key.extend_from_slice(&bytes);
            }
        }
    }
}
