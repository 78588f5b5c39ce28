//! Checks the counts in a Parquet footer before the library reads it. It reserves memory for whatever they claim and
//! follows any nesting, so a damaged footer would end the whole process.
//!
//! A footer is a struct in Thrift's compact protocol.

const DEEPEST: usize = 100;
/// The ids of the footer's list of schema elements, and of an element's number of children.
const SCHEMA: i64 = 2;
const CHILDREN: i64 = 5;

struct Footer<'a> {
    rest: &'a [u8],
    /// For each group that the next schema element lies in, how many children are still to come.
    groups: Vec<u64>,
}

impl Footer<'_> {
    fn byte(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    fn skip(&mut self, bytes: u64) -> Option<()> {
        self.rest.split_off(..usize::try_from(bytes).ok()?).map(drop)
    }

    fn unsigned(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    fn signed(&mut self) -> Option<i64> {
        self.unsigned().map(|zigzag| (zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
    }

    fn list(&mut self, mut item: impl FnMut(&mut Self, u8) -> Option<()>) -> Option<()> {
        let head = self.byte()?;
        let count = if head >> 4 == 15 { self.unsigned()? } else { (head >> 4).into() };
        (0..count).try_for_each(|_| item(self, head & 15))
    }

    fn fields(&mut self, mut field: impl FnMut(&mut Self, i64, u8) -> Option<()>) -> Option<()> {
        let mut id = 0i64;
        loop {
            let head = self.byte()?;
            if head & 15 == 0 {
                return Some(());
            }
            id = if head >> 4 == 0 { self.signed()? } else { id.checked_add((head >> 4).into())? };
            // A flag's value is in its head.
            if head & 15 > 2 {
                field(self, id, head & 15)?;
            }
        }
    }

    /// Every value takes a byte at least, so no count can outlast the footer.
    fn value(&mut self, kind: u8, depth: usize) -> Option<()> {
        match kind {
            _ if depth > DEEPEST => None,
            1..=3 => self.skip(1),
            4..=6 => self.unsigned().map(drop),
            7 => self.skip(8),
            8 => self.unsigned().and_then(|length| self.skip(length)),
            9 | 10 => self.list(|footer, kind| footer.value(kind, depth + 1)),
            12 => self.fields(|footer, _, kind| footer.value(kind, depth + 1)),
            _ => None,
        }
    }

    fn schema_element(&mut self) -> Option<()> {
        let mut children = 0;
        self.fields(|footer, id, kind| {
            if id != CHILDREN {
                return footer.value(kind, 0);
            }
            children = u64::try_from(footer.signed()?).ok()?;
            Some(())
        })?;
        self.groups.last_mut().into_iter().for_each(|left| *left -= 1);
        self.groups.push(children);
        while self.groups.pop_if(|left| *left == 0).is_some() {}
        (self.groups.len() <= DEEPEST).then_some(())
    }
}

pub fn is_sound(bytes: &[u8]) -> bool {
    let mut footer = Footer { rest: bytes, groups: Vec::new() };
    let read = footer.fields(|footer, id, kind| {
        if id == SCHEMA { footer.list(|footer, _| footer.schema_element()) } else { footer.value(kind, 0) }
    });
    read.is_some() && footer.groups.is_empty()
}
