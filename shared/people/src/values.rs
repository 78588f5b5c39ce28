//! The file of identifiers, as people save it. No message here quotes a value.

use std::collections::HashSet;

use csv::StringRecord;
use lakesweep_core::policy::decode_text;
use xxhash_rust::xxh3::xxh3_128;

use crate::cell::{self, unwrapped};
use crate::people::Identifier;
use crate::spelling::{is_address, number};

pub const LARGEST_FILE: u64 = 64 << 20;
const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
const MOST_TITLE_ROWS: usize = 20;

/// A file's identifiers. After the key's columns, each has a value for each of `other_columns`.
pub struct Sheet {
    pub identifiers: Vec<Identifier>,
    pub other_columns: Vec<String>,
}

struct Row<'a> {
    line: usize,
    cells: StringRecord,
    raw: &'a str,
}

impl Row<'_> {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !unwrapped(cell).is_empty()).count()
    }

    fn cell(&self, position: usize) -> &str {
        self.cells.get(position).unwrap_or_default()
    }

    fn positions_of(&self, column: &str) -> Vec<usize> {
        (0..self.cells.len()).filter(|position| is_same_name(self.cell(*position), column)).collect()
    }
}

/// A header may spell `user_id` as `User ID`.
pub fn is_same_name(header: &str, column: &str) -> bool {
    fn plain(name: &str) -> impl Iterator<Item = char> {
        unwrapped(name).chars().filter(|c| !matches!(c, ' ' | '_' | '-')).flat_map(char::to_lowercase)
    }
    plain(header).eq(plain(column))
}

/// The rows that are not blank.
fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = Row<'_>> {
    let mut reader =
        csv::ReaderBuilder::new().has_headers(false).flexible(true).delimiter(delimiter).from_reader(text.as_bytes());
    let next = move || {
        let (start, mut cells) = (reader.position().clone(), StringRecord::new());
        reader.read_record(&mut cells).ok().filter(|is_read| *is_read)?;
        let read = text.get(start.byte() as usize..reader.position().byte() as usize)?;
        let blank_lines = read.len() - read.trim_start_matches('\n').len();
        Some(Row { line: start.line() as usize + blank_lines, cells, raw: read.trim_matches('\n') })
    };
    std::iter::from_fn(next).filter(|row| row.filled() > 0 && !row.raw.starts_with("sep="))
}

/// Where the columns are. A file with no header has the one key column and no other.
struct Header {
    delimiter: u8,
    line: usize,
    keys: Vec<usize>,
    others: Vec<(usize, String)>,
    width: usize,
}

impl Header {
    fn find(text: &str, columns: &[String]) -> Result<Option<Self>, String> {
        let names_all = |row: &Row| columns.iter().all(|column| !row.positions_of(column).is_empty());
        let under = |delimiter| Some((delimiter, rows(text, delimiter).take(MOST_TITLE_ROWS + 1).find(names_all)?));
        let found = DELIMITERS.into_iter().filter_map(under).min_by_key(|(_, row)| row.line);
        let Some((delimiter, row)) = found else { return Ok(None) };
        let position = |column: &String| match row.positions_of(column)[..] {
            [position] => Ok(position),
            _ => {
                Err(format!("line {} names `{column}` more than once; rename the columns that are not meant", row.line))
            }
        };
        let keys = columns.iter().map(position).collect::<Result<Vec<_>, _>>()?;
        let names = row.cells.iter().map(|name| unwrapped(name).to_owned()).enumerate();
        let others = names.filter(|(position, name)| !keys.contains(position) && !name.is_empty()).collect();
        let header = Self { delimiter, line: row.line, keys, others, width: row.cells.len() };
        header.check_titles(text, row.filled()).map(|()| Some(header))
    }

    /// What stands above the header is passed over, so it must not be somebody's identifier.
    fn check_titles(&self, text: &str, names: usize) -> Result<(), String> {
        let has_spaces = |row: &Row| unwrapped(row.cell(self.keys[0])).contains(' ');
        let first = rows(text, self.delimiter).find(|row| row.line > self.line);
        let is_title = |row: &Row| {
            let key = unwrapped(row.cell(self.keys[0]));
            let stands_out = match names {
                1 => row.raw.contains(' ') && !first.as_ref().is_some_and(has_spaces),
                _ => row.filled() < names || has_spaces(row) || row.raw.contains(':'),
            };
            stands_out && !is_address(key) && number(key).is_none() && !key.ends_with('>')
        };
        match rows(text, self.delimiter).take_while(|row| row.line < self.line).find(|row| !is_title(row)) {
            Some(row) => Err(format!(
                "line {} stands above the header on line {}, and may be a title or an identifier; remove it or move it below",
                row.line, self.line
            )),
            None => Ok(()),
        }
    }

    fn read(&self, row: &Row, columns: &[String], allow_placeholders: bool) -> Result<Identifier, String> {
        let is_quoted = row.raw.trim_start().starts_with('"');
        if row.raw.matches('"').count() % 2 == 1 && (row.raw.contains('\n') || is_quoted) {
            return Err("has a quote that is not closed".into());
        }
        let list_item = |cell: &'_ str| cell.trim_end().trim_end_matches(';').to_owned();
        let is_bare_list = self.width == 1 && !is_quoted;
        let has_other_delimiter = is_bare_list && list_item(row.cell(0)).contains([';', '|']);
        if has_other_delimiter || row.cells.iter().skip(self.width).any(|cell| !unwrapped(cell).is_empty()) {
            return Err(format!(
                "has several values; put one on each line, quote a value that has `,`, `;` or `|`, or start with a header that names `{}`",
                columns[0]
            ));
        }
        let mut parts = Vec::with_capacity(self.keys.len() + self.others.len());
        for (position, column) in self.keys.iter().zip(columns) {
            let typed = if is_bare_list { list_item(row.cell(*position)) } else { row.cell(*position).to_owned() };
            let value = cell::identifier(&typed)?;
            if value.is_empty() {
                return Err(format!("has no value for `{column}`"));
            }
            if !allow_placeholders && cell::is_placeholder(value) {
                return Err("has a placeholder, such as N/A, which many people's rows may share; remove the line, or pass --allow-placeholders".into());
            }
            parts.push(value.to_owned());
        }
        let other = |(position, _): &(usize, _)| cell::identifier(row.cell(*position)).ok();
        let known =
            |value: Option<&str>| value.filter(|value| !cell::is_placeholder(value)).unwrap_or_default().to_owned();
        parts.extend(self.others.iter().map(other).map(known));
        let value = parts.remove(0);
        parts.shrink_to_fit();
        Ok(Identifier { line: row.line, value, rest: parts })
    }
}

/// One value a line, or a CSV file whose header names the `columns`. A repeated identifier counts once.
pub fn read_identifiers(bytes: &[u8], columns: &[String], allow_placeholders: bool) -> Result<Sheet, String> {
    if bytes.len() as u64 > LARGEST_FILE {
        return Err("it may be 64 MiB at most; split it".to_owned());
    }
    if bytes.starts_with(b"PK\x03\x04") {
        return Err("it is a spreadsheet or a zip archive; save it as CSV".to_owned());
    }
    let text = decode_text(bytes)?;
    let header = match Header::find(&text, columns)? {
        Some(header) => header,
        None if columns.len() == 1 => Header { delimiter: b',', line: 0, keys: vec![0], others: Vec::new(), width: 1 },
        None => return Err(format!("it has no header that names all of `{}`", columns.join("`, `"))),
    };
    // Files that have been joined repeat their header.
    let is_header = |row: &Row| header.line > 0 && is_same_name(row.cell(header.keys[0]), &columns[0]);
    let (mut identifiers, mut seen) = (Vec::new(), HashSet::new());
    for row in rows(&text, header.delimiter).filter(|row| row.line > header.line && !is_header(row)) {
        let own = header.read(&row, columns, allow_placeholders).map_err(|why| format!("line {} {why}", row.line))?;
        if seen.insert(xxh3_128(format!("{}\n{}", own.value, own.rest.join("\n")).as_bytes())) {
            identifiers.push(own);
        }
    }
    if identifiers.is_empty() {
        return Err("it holds no identifier".to_owned());
    }
    Ok(Sheet { identifiers, other_columns: header.others.into_iter().map(|(_, name)| name).collect() })
}
