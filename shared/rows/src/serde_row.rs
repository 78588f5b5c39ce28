//! Reads a row of Arrow arrays with serde, so that a checkpoint's rows and a commit's lines share one set of types.

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
    TimestampMicrosecondType, TimestampMillisecondType, TimestampNanosecondType,
};
use arrow_schema::{DataType, TimeUnit};
use jiff::Timestamp;
use serde::de::value::{Error, MapDeserializer, SeqDeserializer};
use serde::de::{Deserializer, IntoDeserializer, Visitor};

#[derive(Clone, Copy)]
pub struct Cell<'a>(pub &'a dyn Array, pub usize);

impl Cell<'_> {
    fn is_null(self) -> bool {
        self.0.is_null(self.1) || *self.0.data_type() == DataType::Null
    }

    /// Dates and times are given as the JSON statistics spell them.
    fn time(self) -> Option<String> {
        let Self(array, row) = self;
        let time = match array.data_type() {
            DataType::Date32 => {
                Timestamp::from_second(i64::from(array.as_primitive::<Date32Type>().value(row)) * 86_400)
            }
            DataType::Timestamp(TimeUnit::Millisecond, _) => {
                Timestamp::from_millisecond(array.as_primitive::<TimestampMillisecondType>().value(row))
            }
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                Timestamp::from_microsecond(array.as_primitive::<TimestampMicrosecondType>().value(row))
            }
            DataType::Timestamp(TimeUnit::Nanosecond, _) => {
                Timestamp::from_nanosecond(array.as_primitive::<TimestampNanosecondType>().value(row).into())
            }
            _ => return None,
        };
        let time = time.ok()?;
        Some(if *array.data_type() == DataType::Date32 { time.strftime("%F").to_string() } else { time.to_string() })
    }
}

impl<'de> Deserializer<'de> for Cell<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let Self(array, row) = self;
        match array.data_type() {
            _ if self.is_null() => visitor.visit_unit(),
            DataType::Utf8 => visitor.visit_str(array.as_string::<i32>().value(row)),
            DataType::Boolean => visitor.visit_bool(array.as_boolean().value(row)),
            DataType::Int8 => visitor.visit_i8(array.as_primitive::<Int8Type>().value(row)),
            DataType::Int16 => visitor.visit_i16(array.as_primitive::<Int16Type>().value(row)),
            DataType::Int32 => visitor.visit_i32(array.as_primitive::<Int32Type>().value(row)),
            DataType::Int64 => visitor.visit_i64(array.as_primitive::<Int64Type>().value(row)),
            DataType::Float32 => visitor.visit_f64(array.as_primitive::<Float32Type>().value(row).into()),
            DataType::Float64 => visitor.visit_f64(array.as_primitive::<Float64Type>().value(row)),
            // One of more digits would not survive being a JSON number.
            DataType::Decimal128(_, scale)
                if let unscaled = array.as_primitive::<Decimal128Type>().value(row)
                    && unscaled.unsigned_abs() < 10u128.pow(15)
                    && let Ok(number) = format!("{unscaled}e{}", -scale).parse() =>
            {
                if *scale == 0 {
                    visitor.visit_i64(unscaled as i64)
                } else {
                    visitor.visit_f64(number)
                }
            }
            DataType::Struct(fields) => {
                let cells = array.as_struct().columns().iter().map(|column| Cell(column, row));
                visitor.visit_map(MapDeserializer::new(fields.iter().map(|field| field.name().as_str()).zip(cells)))
            }
            DataType::Map(..) => {
                let map = array.as_map();
                let rows = map.value_offsets()[row] as usize..map.value_offsets()[row + 1] as usize;
                visitor
                    .visit_map(MapDeserializer::new(rows.map(|row| (Cell(map.keys(), row), Cell(map.values(), row)))))
            }
            DataType::List(_) => {
                let items = array.as_list::<i32>().value(row);
                visitor.visit_seq(SeqDeserializer::new((0..items.len()).map(|row| Cell(&items, row))))
            }
            // No action has another type. A statistic that does is one that we have no use for.
            _ => match self.time() {
                Some(text) => visitor.visit_string(text),
                None => visitor.visit_unit(),
            },
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf
        unit unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier
    }
}

impl IntoDeserializer<'_, Error> for Cell<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
