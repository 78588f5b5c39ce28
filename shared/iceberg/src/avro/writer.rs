//! Writing a container file from values, any part of which may be copied from another file.

use std::io::Write;

use flate2::Compression;
use flate2::write::DeflateEncoder;
use lakesweep_core::clock::new_id;

use super::Result;
use super::container::{MAGIC, Reader};
use super::datum::{Datum, skip};
use super::schema::{Name, Type};

const BLOCK_BYTES: usize = 256 << 10;

#[derive(Clone, Debug)]
pub enum Value<'a> {
    Null,
    Long(i64),
    Bool(bool),
    Bytes(&'a [u8]),
    List(Vec<Value<'a>>),
    /// The given fields. The others come from the datum if there is one, and else are null.
    Record(Option<Datum<'a>>, Vec<(Name, Value<'a>)>),
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::Bytes(text.as_bytes())
    }
}

impl From<i64> for Value<'_> {
    fn from(number: i64) -> Self {
        Self::Long(number)
    }
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

fn put_long(out: &mut Vec<u8>, number: i64) {
    let mut zigzag = ((number << 1) ^ (number >> 63)).cast_unsigned();
    while zigzag > 0x7f {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_long(out, bytes.len() as i64);
    out.extend_from_slice(bytes);
}

fn encode(out: &mut Vec<u8>, kind: &Type, value: &Value) -> Result<()> {
    match (kind, value) {
        (Type::Union(branches), _) => {
            let null = matches!(value, Value::Null);
            let index = branches
                .iter()
                .position(|branch| (*branch == Type::Null) == null)
                .ok_or("a required value is missing")?;
            put_long(out, index as i64);
            encode(out, &branches[index], value)?;
        }
        (Type::Null, Value::Null) => {}
        (Type::Varint, Value::Long(number)) => put_long(out, *number),
        (Type::Fixed(1), Value::Bool(flag)) => out.push(u8::from(*flag)),
        (Type::Bytes, Value::Bytes(bytes)) => put_bytes(out, bytes),
        (Type::Array(item), Value::List(items)) => {
            if !items.is_empty() {
                put_long(out, items.len() as i64);
                items.iter().try_for_each(|value| encode(out, item, value))?;
            }
            put_long(out, 0);
        }
        (Type::Record(fields), Value::Record(base, given)) => {
            let base: Vec<_> = base.iter().flat_map(|base| base.fields()).collect();
            for field in fields {
                let given = given.iter().find(|(name, _)| field.is(*name)).map(|(_, value)| value);
                let original = base.iter().find(|(own, _)| own.name == field.name).map(|(_, datum)| datum);
                match (given, original) {
                    (None, Some(original)) => copy(out, &field.kind, original),
                    (given, _) => encode(out, &field.kind, given.unwrap_or(&Value::Null)),
                }
                .map_err(|why| format!("`{}`: {why}", field.name))?;
            }
        }
        _ => return Err("the value does not fit its type".to_owned()),
    }
    Ok(())
}

fn copy(out: &mut Vec<u8>, kind: &Type, original: &Datum) -> Result<()> {
    let rest = skip(kind, original.bytes).filter(|_| kind == original.kind).ok_or("the copy would change its type")?;
    out.extend_from_slice(&original.bytes[..original.bytes.len() - rest.len()]);
    Ok(())
}

fn drop_docs(schema: &mut serde_json::Value) {
    if let Some(fields) = schema.as_object_mut() {
        fields.remove("doc");
        fields.values_mut().for_each(drop_docs);
    }
    schema.as_array_mut().into_iter().flatten().for_each(drop_docs);
}

/// The same records in a file of exactly `length` bytes, if they fit. The schema's comments make room, and spaces
/// after it fill what is left.
pub fn fit(file: &[u8], length: u64) -> Option<Vec<u8>> {
    let reader = Reader::new(file).ok()?;
    let mut schema = reader.schema().ok()?;
    drop_docs(&mut schema);
    let padded = |spaces: usize| {
        let (mut out, text) = (MAGIC.to_vec(), schema.to_string() + &" ".repeat(spaces));
        put_long(&mut out, reader.header.len() as i64);
        for (key, value) in &reader.header {
            put_bytes(&mut out, key);
            put_bytes(&mut out, if *key == b"avro.schema" { text.as_bytes() } else { value });
        }
        put_long(&mut out, 0);
        [&out, reader.sync, reader.blocks].concat()
    };
    // The schema's own length may take up to three bytes more.
    let room = usize::try_from(length).ok()?.checked_sub(padded(0).len())?;
    (room.saturating_sub(3)..=room).map(padded).find(|file| file.len() as u64 == length)
}

pub struct Writer {
    kind: Type,
    sync: [u8; 16],
    file: Vec<u8>,
    block: Vec<u8>,
    records: i64,
}

impl Writer {
    pub fn new(schema: &serde_json::Value, header: &[(&[u8], &[u8])]) -> Result<Self> {
        let (text, sync) = (schema.to_string(), new_id().into_bytes());
        let own: [(&[u8], &[u8]); 2] = [(b"avro.schema", text.as_bytes()), (b"avro.codec", b"deflate")];
        let header: Vec<_> = own.iter().chain(header.iter().filter(|(key, _)| !key.starts_with(b"avro."))).collect();
        let mut file = MAGIC.to_vec();
        put_long(&mut file, header.len() as i64);
        for (key, value) in header {
            put_bytes(&mut file, key);
            put_bytes(&mut file, value);
        }
        put_long(&mut file, 0);
        file.extend_from_slice(&sync);
        Ok(Self { kind: Type::parse(schema)?, sync, file, block: Vec::new(), records: 0 })
    }

    pub fn append(&mut self, record: &Value) -> Result<()> {
        self.append_encoded(&self.encode(record)?)
    }

    /// A record as [`Writer::append_encoded`] takes it, from this writer or from one with its schema.
    pub fn encode(&self, record: &Value) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        encode(&mut bytes, &self.kind, record).map(|()| bytes)
    }

    pub fn append_encoded(&mut self, record: &[u8]) -> Result<()> {
        self.block.extend_from_slice(record);
        self.records += 1;
        if self.block.len() >= BLOCK_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        if self.records == 0 {
            return Ok(());
        }
        let mut encoder = DeflateEncoder::new(Vec::new(), Compression::fast());
        let packed =
            encoder.write_all(&self.block).and_then(|()| encoder.finish()).map_err(|error| error.to_string())?;
        put_long(&mut self.file, std::mem::take(&mut self.records));
        put_bytes(&mut self.file, &packed);
        self.file.extend_from_slice(&self.sync);
        self.block.clear();
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<u8>> {
        self.flush().map(|()| self.file)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::super::Reader;
    use super::*;

    const NUMBER: Name = Name(1, "number");
    const TEXTS: Name = Name(2, "texts");

    fn file(numbers: &[i64]) -> Vec<u8> {
        let fields = json!([
            {"name": "texts", "field-id": 2, "type": {"type": "array", "items": "string"}},
            {"name": "number", "field-id": 1, "type": ["null", "long"]},
        ]);
        let mut writer = Writer::new(&json!({"type": "record", "name": "r", "fields": fields}), &[]).unwrap();
        for number in numbers {
            writer
                .append(&Value::Record(None, vec![(NUMBER, (*number).into()), (TEXTS, Value::List(vec!["a".into()]))]))
                .unwrap();
        }
        writer.finish().unwrap()
    }

    fn numbers(bytes: &[u8]) -> Result<Vec<Option<i64>>> {
        let mut found = Vec::new();
        Reader::new(bytes)?.for_each(|record| {
            found.push(record.get(NUMBER).and_then(Datum::long));
            Ok(())
        })?;
        Ok(found)
    }

    #[test]
    fn any_number_of_shares_has_each_record_once() {
        let written = Vec::from_iter(0..40_000);
        let bytes = file(&written);
        for shares in [1, 2, 3, 16] {
            let mut found = vec![Vec::new(); shares];
            for (share, found) in found.iter_mut().enumerate() {
                let reader = Reader::new(&bytes).unwrap().share(share, shares).unwrap();
                let mut note = |record: Datum| record.get(NUMBER).and_then(Datum::long).map(|own| found.push(own));
                reader.for_each(|record| note(record).ok_or_else(String::new)).unwrap();
            }
            assert_eq!(found.concat(), written);
            assert!(shares == 1 || found[0].len() < written.len());
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn what_is_written_reads_back(written in prop::collection::vec(any::<i64>(), 0..20)) {
            prop_assert_eq!(numbers(&file(&written)).unwrap(), written.into_iter().map(Some).collect::<Vec<_>>());
        }

        #[test]
        fn a_file_cut_inside_a_block_is_an_error(cut in 1usize..24) {
            let whole = file(&[1, 2, 3]);
            prop_assert!(numbers(&whole[..whole.len() - cut]).is_err());
        }

        #[test]
        fn damage_never_panics_or_adds_records(at in any::<prop::sample::Index>(), byte in any::<u8>()) {
            let mut damaged = file(&[1, -300, i64::MAX]);
            *at.get_mut(&mut damaged) = byte;
            prop_assert!(numbers(&damaged).map_or(0, |found| found.len()) <= 3);
        }
    }
}
