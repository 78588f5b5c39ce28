//! Reading values in place. Each reader takes bytes, and answers with `None` if they end too soon.

use super::schema::{Field, Name, Type};

/// A value of a known type, at the start of `bytes`. A datum is only made from bytes that were skipped over whole, so
/// `None` from its methods means null, absent or of another type.
#[derive(Clone, Copy, Debug)]
pub struct Datum<'a> {
    pub(super) kind: &'a Type,
    pub(super) bytes: &'a [u8],
}

#[inline]
pub(super) fn varint(bytes: &[u8]) -> Option<(i64, &[u8])> {
    let mut zigzag = 0u64;
    for (index, byte) in bytes.iter().take(10).enumerate() {
        zigzag |= u64::from(byte & 0x7f) << (7 * index);
        if byte & 0x80 == 0 {
            return Some(((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed(), &bytes[index + 1..]));
        }
    }
    None
}

#[inline]
pub(super) fn sized(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = varint(bytes)?;
    rest.split_at_checked(length.try_into().ok()?)
}

/// The number of items in an array's next block, and where they start.
#[inline]
fn block(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let (count, rest) = varint(bytes)?;
    let rest = if count < 0 { varint(rest)?.1 } else { rest };
    // Items that take no bytes would otherwise let a few bytes claim endless work.
    (count.unsigned_abs() <= rest.len() as u64).then_some((count.unsigned_abs(), rest))
}

#[inline(always)]
pub(super) fn skip<'a>(kind: &Type, bytes: &'a [u8]) -> Option<&'a [u8]> {
    match kind {
        Type::Varint => bytes.iter().take(10).position(|byte| byte & 0x80 == 0).map(|last| &bytes[last + 1..]),
        Type::Bytes => sized(bytes).map(|(_, rest)| rest),
        _ => skip_other(kind, bytes),
    }
}

/// Inlined, so that a constant `value` gives a loop of its own.
#[inline(always)]
fn skip_pairs<'a>(value: &Type, count: u64, mut bytes: &'a [u8]) -> Option<&'a [u8]> {
    for _ in 0..count {
        bytes = skip(value, skip(&Type::Varint, bytes)?)?;
    }
    Some(bytes)
}

fn skip_other<'a>(kind: &Type, mut bytes: &'a [u8]) -> Option<&'a [u8]> {
    match kind {
        Type::Null => Some(bytes),
        Type::Fixed(size) => bytes.get(*size..),
        Type::Varint | Type::Bytes => skip(kind, bytes),
        Type::Record(fields) => fields.iter().try_fold(bytes, |bytes, field| skip(&field.kind, bytes)),
        Type::Union(branches) => {
            let (index, rest) = varint(bytes)?;
            skip(branches.get(usize::try_from(index).ok()?)?, rest)
        }
        Type::Array(item) => loop {
            let (count, rest) = block(bytes)?;
            if count == 0 {
                return Some(rest);
            }
            bytes = match &**item {
                // Column statistics, which are most of a manifest.
                Type::Record(fields) if let [Field { kind: Type::Varint, .. }, value] = &fields[..] => {
                    match &value.kind {
                        Type::Varint => skip_pairs(&Type::Varint, count, rest)?,
                        Type::Bytes => skip_pairs(&Type::Bytes, count, rest)?,
                        other => skip_pairs(other, count, rest)?,
                    }
                }
                _ => (0..count).try_fold(rest, |bytes, _| skip(item, bytes))?,
            };
        },
    }
}

impl<'a> Datum<'a> {
    /// The value inside a union, or `None` for null.
    pub(super) fn present(self) -> Option<Self> {
        match self.kind {
            Type::Null => None,
            Type::Union(branches) => {
                let (index, bytes) = varint(self.bytes)?;
                Self { kind: branches.get(usize::try_from(index).ok()?)?, bytes }.present()
            }
            _ => Some(self),
        }
    }

    pub fn long(self) -> Option<i64> {
        self.present()
            .filter(|value| *value.kind == Type::Varint)
            .and_then(|value| varint(value.bytes))
            .map(|(number, _)| number)
    }

    pub fn bytes(self) -> Option<&'a [u8]> {
        let value = self.present()?;
        match value.kind {
            Type::Bytes => sized(value.bytes).map(|(bytes, _)| bytes),
            Type::Fixed(size) => value.bytes.get(..*size),
            _ => None,
        }
    }

    pub fn text(self) -> Option<&'a str> {
        std::str::from_utf8(self.bytes()?).ok()
    }

    /// A record's fields. Each is skipped over only when the next is asked for.
    pub(super) fn fields(self) -> impl Iterator<Item = (&'a Field, Self)> {
        let (fields, mut bytes) = match self.present() {
            Some(Self { kind: Type::Record(fields), bytes }) => (&fields[..], bytes),
            _ => (&[][..], self.bytes),
        };
        let mut previous = &Type::Null;
        fields.iter().map_while(move |field| {
            bytes = skip(std::mem::replace(&mut previous, &field.kind), bytes)?;
            Some((field, Self { kind: &field.kind, bytes }))
        })
    }

    /// A record's values, in order.
    pub fn values(self) -> impl Iterator<Item = Self> {
        self.fields().map(|(_, value)| value)
    }

    /// A record's field, which may be null.
    pub fn field(self, name: Name) -> Option<Self> {
        self.fields().find(|(field, _)| field.is(name)).map(|(_, value)| value)
    }

    /// A record's field, unless it is absent or null.
    pub fn get(self, name: Name) -> Option<Self> {
        self.field(name)?.present()
    }

    /// [`Datum::get`] for several fields, in one pass that ends at the last of them.
    #[inline]
    pub fn pick<const N: usize>(self, names: [Name; N]) -> [Option<Self>; N] {
        let (mut found, mut left) = ([None; N], N);
        for (field, value) in self.fields() {
            if let Some(index) = (0..N).find(|index| field.is(names[*index]) && found[*index].is_none()) {
                (found[index], left) = (Some(value), left - 1);
                if left == 0 {
                    break;
                }
            }
        }
        found.map(|value| value?.present())
    }

    pub fn is_null(self) -> bool {
        self.present().is_none()
    }

    pub fn flag(self) -> Option<bool> {
        self.present()
            .filter(|value| *value.kind == Type::Fixed(1))
            .and_then(|value| value.bytes.first())
            .map(|byte| *byte != 0)
    }

    pub fn items(self) -> impl Iterator<Item = Self> {
        let (item, mut bytes) = match self.present() {
            Some(Self { kind: Type::Array(item), bytes }) => (&**item, bytes),
            _ => (&Type::Null, &[][..]),
        };
        let mut left = 0;
        let next = move || {
            if left == 0 {
                (left, bytes) = block(bytes).filter(|(count, _)| *count > 0)?;
            }
            let value = Self { kind: item, bytes };
            (left, bytes) = (left - 1, skip(item, bytes)?);
            Some(value)
        };
        std::iter::from_fn(next).fuse()
    }

    /// The value in a record of a key and a value, if the key is `wanted`.
    pub fn value_for(self, wanted: i64) -> Option<Self> {
        let mut fields = self.fields();
        fields.next().filter(|(_, key)| key.long() == Some(wanted))?;
        fields.next().map(|(_, value)| value)
    }

    /// Appends bytes that differ for different records, and answers with a number that differs when a field's width does.
    pub fn exact_key(self, out: &mut Vec<u8>) -> usize {
        let mut widths = 0usize;
        for (field, value) in self.fields() {
            let kinds =
                if let Type::Union(branches) = &field.kind { &branches[..] } else { std::slice::from_ref(&field.kind) };
            widths = kinds.iter().fold(widths, |sum, kind| {
                if let Type::Fixed(size) = kind { sum.wrapping_mul(131).wrapping_add(*size) } else { sum }
            });
            let number = value.long().map(i64::to_le_bytes);
            let bytes = number.as_ref().map(|number| &number[..]).or(value.bytes());
            out.extend(bytes.map_or(u32::MAX, |bytes| bytes.len() as u32).to_le_bytes());
            out.extend(bytes.unwrap_or_default());
        }
        widths
    }

    /// Appends bytes that are equal for equal records, however each was encoded. Floats and decimals change their width
    /// when a column is promoted, so they are left out, and records that differ only there look alike.
    pub fn fingerprint(self, out: &mut Vec<u8>) {
        for (_, value) in self.fields() {
            match value.present() {
                None => out.push(0),
                Some(Self { kind: Type::Varint, .. }) => out.extend(value.long().unwrap_or(0).to_le_bytes()),
                Some(Self { kind: Type::Bytes, .. }) => out.extend(value.bytes().unwrap_or_default()),
                Some(_) => out.push(1),
            }
        }
    }
}
