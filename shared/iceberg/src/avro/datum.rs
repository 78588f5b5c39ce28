//! Reading values in place. Each reader takes bytes, and answers with `None` if they end too soon.

use std::mem::discriminant;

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

/// Takes all the varints that end in the next eight bytes at once.
fn skip_varints(mut count: u64, mut bytes: &[u8]) -> Option<&[u8]> {
    const ONE_IN_EACH_BYTE: u64 = u64::MAX / 0xff;
    while count > 0 {
        let ends = bytes.first_chunk().map_or(0, |word| (!u64::from_le_bytes(*word) >> 7) & ONE_IN_EACH_BYTE);
        let found = ends.wrapping_mul(ONE_IN_EACH_BYTE) >> 56;
        (count, bytes) = if (1..=count).contains(&found) {
            (count - found, &bytes[ends.ilog2() as usize / 8 + 1..])
        } else {
            (count - 1, skip(&Type::Varint, bytes)?)
        };
    }
    Some(bytes)
}

/// Pairs of a column's id and one of its bounds. The id and the bound's length mostly take a byte each.
fn skip_bounds(count: u64, bytes: &[u8]) -> Option<&[u8]> {
    (0..count).try_fold(bytes, |bytes, _| match bytes {
        [0..0x80, length, rest @ ..] if length & 0x81 == 0 => rest.get(usize::from(length >> 1)..),
        _ => skip(&Type::Bytes, skip(&Type::Varint, bytes)?),
    })
}

#[inline(always)]
fn is_keyed(fields: &[Field], by_value: &Type) -> bool {
    matches!(fields, [Field { kind: Type::Varint, .. }, value] if discriminant(&value.kind) == discriminant(by_value))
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
                Type::Record(fields) if is_keyed(fields, &Type::Varint) => skip_varints(2 * count, rest)?,
                Type::Record(fields) if is_keyed(fields, &Type::Bytes) => skip_bounds(count, rest)?,
                _ => (0..count).try_fold(rest, |bytes, _| skip(item, bytes))?,
            };
        },
    }
}

impl<'a> Datum<'a> {
    /// The value inside a union, or `None` for null.
    #[inline(always)]
    pub(super) fn present(mut self) -> Option<Self> {
        while let Type::Union(branches) = self.kind {
            let (index, bytes) = varint(self.bytes)?;
            self = Self { kind: branches.get(usize::try_from(index).ok()?)?, bytes };
        }
        (!matches!(self.kind, Type::Null)).then_some(self)
    }

    #[inline]
    pub fn long(self) -> Option<i64> {
        let value = self.present().filter(|value| matches!(value.kind, Type::Varint))?;
        varint(value.bytes).map(|(number, _)| number)
    }

    #[inline]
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Random bytes, so that cut-off, overlong and negative values all occur.
    #[test]
    fn statistics_end_where_they_do_when_read_one_by_one() {
        let (mut random, mut whole) = (fastrand::Rng::with_seed(1), [0, 0]);
        for _ in 0..20_000 {
            let (count, continued, even) = (random.u64(..12), random.f32(), random.bool());
            let byte = |_| (random.u8(..24) & !u8::from(even)) | (u8::from(random.f32() < continued) << 7);
            let bytes: Vec<_> = (0..count * 9).map(byte).collect();
            let pairs =
                |value| (0..count).try_fold(&bytes[..], |bytes, _| skip(value, varint(bytes).map(|(_, rest)| rest)?));

            let fast = [skip_varints(2 * count, &bytes), skip_bounds(count, &bytes)];

            assert_eq!(fast, [pairs(&Type::Varint), pairs(&Type::Bytes)], "{count} pairs in {bytes:?}");
            whole = [0, 1].map(|kind| whole[kind] + u32::from(count > 1 && fast[kind].is_some()));
        }
        assert!(whole.iter().all(|cases| (500..15_000).contains(cases)), "{whole:?}");
    }
}
