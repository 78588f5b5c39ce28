//! Reports as text.

mod archive;
pub mod damage;
mod report;
pub mod rewrite;

use comfy_table::{CellAlignment, Table, presets};

pub use self::archive::files;
pub use self::report::run;

/// Names come from catalogs and buckets, and must not be able to steer a terminal.
pub fn printable(text: &str) -> String {
    let shown = |c: char| if c.is_control() && c != '\n' { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(shown).collect()
}

/// Aligned columns. Those whose indexes are in `numeric` are set flush right.
pub fn columns(rows: impl IntoIterator<Item = Vec<String>>, numeric: std::ops::Range<usize>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.add_rows(rows.into_iter().map(|row| row.iter().map(|cell| printable(cell)).collect::<Vec<_>>()));
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if numeric.contains(&index) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

pub fn heading(names: &[&str]) -> Vec<String> {
    names.iter().map(ToString::to_string).collect()
}
