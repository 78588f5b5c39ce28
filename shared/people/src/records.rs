//! The rows of JSON Lines and CSV files, each with its exact bytes, so that some can go and the others stay as they are.

use std::ops::Range;

use lakesweep_core::catalog::HiveTable;
use serde_json::Value as Json;

use crate::columns::Column;
use crate::subject::{Hit, Subject, Value, Verdict};
use crate::values::is_same_name;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];

/// How a table's text files hold rows.
#[derive(Clone, Debug)]
pub enum Dialect {
    /// JSON Lines, or CSV with a header.
    SelfDescribing,
    Delimited(Delimited),
}

#[derive(Clone, Debug)]
pub struct Delimited {
    delimiter: u8,
    quote: Option<u8>,
    escape: Option<u8>,
    header_lines: usize,
    names: Vec<String>,
}

impl Dialect {
    pub fn of_hive(table: &HiveTable) -> Self {
        let setting = |key: &str| table.serde_parameters.get(key).or(table.parameters.get(key));
        // Hive reads a number as the code of a character.
        let byte = |key: &str| setting(key).and_then(|text| text.parse().ok().or(text.bytes().next()));
        let (delimiter, quote, escape) = match table.serde_library.rsplit('.').next() {
            Some("OpenCSVSerde") => (
                byte("separatorChar").unwrap_or(b','),
                byte("quoteChar").or(Some(b'"')),
                byte("escapeChar").or(Some(b'\\')),
            ),
            Some("LazySimpleSerDe") => (byte("field.delim").or(byte("serialization.format")).unwrap_or(1), None, None),
            _ => return Self::SelfDescribing,
        };
        Self::Delimited(Delimited {
            delimiter,
            quote,
            escape: escape.filter(|escape| Some(*escape) != quote),
            header_lines: setting("skip.header.line.count").and_then(|lines| lines.trim().parse().ok()).unwrap_or(0),
            names: table.columns.iter().map(|(name, _)| name.clone()).collect(),
        })
    }
}

/// A row that is, or may be, somebody's.
pub struct Record {
    pub hit: Hit,
    /// With its line break. `None` if it is malformed, so that these bytes may hold other people's rows too.
    pub bytes: Option<Range<usize>>,
}

struct Search<'a> {
    subject: &'a Subject,
    /// For each part of an identifier, its value in the file's partition.
    constants: &'a [Option<String>],
    scratch: String,
    found: Vec<Record>,
}

impl Search<'_> {
    fn row<'v>(&mut self, all: &[u8], bytes: Range<usize>, stored: impl Fn(usize) -> Option<Value<'v>>) {
        let (subject, constants) = (self.subject, self.constants);
        let constant = |part: usize| constants[part].clone().map_or(Value::Unknown, |text| Value::Text(text.into()));
        let by_key = subject.in_row(&mut self.scratch, |part| stored(part).unwrap_or_else(|| constant(part)));
        let hit = by_key.or_else(|| subject.doubted(subject.mentioned_in(&all[bytes.clone()])?));
        self.found.extend(hit.map(|hit| Record { hit, bytes: Some(bytes) }));
    }

    fn malformed(&mut self, text: &[u8]) {
        let mut best = None;
        self.subject.in_text(text, |hit| best = best.max(Some(hit)));
        self.found.extend(best.map(|hit| Record { hit, bytes: None }));
    }

    fn has_constant_key(&self) -> bool {
        self.constants[self.subject.people.lead].is_some()
    }

    /// Answers whether any line has the key's column.
    fn json_lines(&mut self, bytes: &[u8], mut start: usize) -> bool {
        fn field<'a>(record: &'a Json, name: &String) -> Option<&'a Json> {
            let fields = record.as_object()?;
            fields
                .get(name)
                .or_else(|| fields.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, own)| own))
        }
        let (subject, constants, mut has_key) = (self.subject, self.constants, self.has_constant_key());
        for line in bytes[start..].split_inclusive(|byte| *byte == b'\n') {
            let place = start..start + line.len();
            start = place.end;
            let Ok(record @ Json::Object(_)) = serde_json::from_str(&String::from_utf8_lossy(line)) else {
                self.malformed(line);
                continue;
            };
            let find = |column: &Column| column.paths.iter().find_map(|path| path.iter().try_fold(&record, field));
            has_key |= subject.lead().and_then(find).is_some();
            self.row(bytes, place, |part| match subject.columns[part].as_ref().and_then(find) {
                Some(Json::String(text)) => Some(Value::Text(text.as_str().into())),
                Some(Json::Number(number)) => Some(Value::Typed(number.to_string())),
                None if part >= subject.people.width || constants[part].is_some() => None,
                _ => Some(Value::Null),
            });
        }
        has_key
    }

    fn delimited(&mut self, bytes: &[u8], first: usize, dialect: &Delimited, positions: &[Option<usize>]) {
        let (mut reader, mut cells) = (dialect.reader(&bytes[first..]), csv::ByteRecord::new());
        let (mut start, mut number) = (first, 0);
        while reader.read_byte_record(&mut cells).unwrap_or(false) {
            let mut end = first + reader.position().byte() as usize;
            end += usize::from(bytes[..end].ends_with(b"\r") && bytes[end..].starts_with(b"\n"));
            start += bytes[start..end].iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
            let text = &bytes[start..end];
            let quotes = text.iter().filter(|byte| Some(**byte) == dialect.quote).count();
            let has_swallowed_lines =
                text.trim_ascii().contains(&b'\n') && (quotes % 2 == 1 || cells.len() != dialect.names.len());
            if has_swallowed_lines || positions.iter().flatten().any(|position| *position >= cells.len()) {
                self.malformed(text);
            } else if number >= dialect.header_lines {
                // Without quoting, the quotes that a writer has put round a value are part of it.
                let cell = |position: usize| {
                    cells[position]
                        .strip_prefix(b"\"")
                        .and_then(|rest| rest.strip_suffix(b"\""))
                        .unwrap_or(&cells[position])
                };
                self.row(bytes, start..end, |part| Some(Value::of_bytes(cell(positions[part]?))));
            }
            (start, number) = (end, number + 1);
        }
    }
}

impl Delimited {
    fn reader<'a>(&self, bytes: &'a [u8]) -> csv::Reader<&'a [u8]> {
        let mut builder = csv::ReaderBuilder::new();
        builder.has_headers(false).flexible(true).delimiter(self.delimiter).escape(self.escape);
        builder.quoting(self.quote.is_some()).quote(self.quote.unwrap_or(b'"')).from_reader(bytes)
    }

    fn of_header(bytes: &[u8], delimiter: u8) -> Option<Self> {
        let bare = Self { delimiter, quote: Some(b'"'), escape: None, header_lines: 1, names: Vec::new() };
        let header = bare.reader(bytes).byte_records().next()?.ok()?;
        Some(Self { names: header.iter().map(|name| String::from_utf8_lossy(name).into_owned()).collect(), ..bare })
    }

    /// `None` where the header lacks a column, or names it twice.
    fn position(&self, column: &Column) -> Option<usize> {
        let mut all = (0..self.names.len()).filter(|position| is_same_name(&self.names[*position], &column.name));
        all.next().filter(|_| all.next().is_none())
    }
}

/// The rows of people in a text file. `None` if it is not known to have the key's column.
pub fn find(subject: &Subject, constants: &[Option<String>], bytes: &[u8]) -> Option<Vec<Record>> {
    let first = if bytes.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
    let mut search = Search { subject, constants, scratch: String::new(), found: Vec::new() };
    let dialects = match subject.dialect.as_ref()? {
        Dialect::Delimited(dialect) => vec![dialect.clone()],
        Dialect::SelfDescribing if bytes[first..].trim_ascii_start().starts_with(b"{") => {
            return search.json_lines(bytes, first).then_some(search.found);
        }
        Dialect::SelfDescribing => {
            DELIMITERS.iter().filter_map(|own| Delimited::of_header(&bytes[first..], *own)).collect()
        }
    };
    for dialect in dialects {
        let positions: Vec<_> = subject.columns.iter().map(|column| dialect.position(column.as_ref()?)).collect();
        if (0..subject.people.width).all(|part| positions[part].is_some() || constants[part].is_some()) {
            search.delimited(bytes, first, &dialect, &positions);
            return Some(search.found);
        }
    }
    None
}

/// The file without the rows that are certainly somebody's, and how many those were.
pub fn without(bytes: &[u8], records: &[Record]) -> (Vec<u8>, u64) {
    let going = records.iter().filter(|record| record.hit.verdict == Verdict::Certain);
    let (mut kept, mut done, mut rows) = (Vec::with_capacity(bytes.len()), 0, 0);
    for place in going.filter_map(|record| record.bytes.clone()) {
        kept.extend_from_slice(&bytes[done..place.start]);
        (done, rows) = (place.end, rows + 1);
    }
    kept.extend_from_slice(&bytes[done..]);
    (kept, rows)
}
