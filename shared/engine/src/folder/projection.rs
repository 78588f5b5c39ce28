//! Partition projection: Athena works a table's partitions out from a template, and Glue lists none.

use lakesweep_core::catalog::HiveTable;
use lakesweep_core::dating::{Format, Layout, Reader};
use lakesweep_core::{Question, Refusal};

use super::hive::date_keys;

const JAVA_CODES: [(&str, &str); 11] = [
    ("yyyy", "%Y"),
    ("uuuu", "%Y"),
    ("MM", "%m"),
    ("M", "%m"),
    ("dd", "%d"),
    ("d", "%d"),
    ("HH", "%H"),
    ("H", "%H"),
    ("mm", "%M"),
    ("ss", "%S"),
    ("%", "%%"),
];

/// A `DateTimeFormatter` pattern in our spelling.
fn from_java(pattern: &str) -> Option<String> {
    let mut ours = String::new();
    for (index, piece) in pattern.split('\'').enumerate() {
        if index % 2 == 1 {
            ours += &Layout::escape(piece);
            continue;
        }
        let letters: Vec<_> = piece.chars().collect();
        for run in letters.chunk_by(|a, b| a == b && a.is_ascii_alphabetic()).map(String::from_iter) {
            match JAVA_CODES.iter().find(|(java, _)| *java == run) {
                Some((_, code)) => ours += code,
                None if run.starts_with(|c: char| c.is_ascii_alphabetic()) => return None,
                None => ours += &Layout::escape(&run),
            }
        }
    }
    Some(ours)
}

/// Where the dates are in the table's folders. `None` if the table is not projected.
pub fn projected_layout(table: &HiveTable, question: &Question) -> Result<Option<Layout>, Refusal> {
    let parameter = |key: &str| {
        table.parameters.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value.trim())
    };
    if !parameter("projection.enabled").is_some_and(|enabled| enabled.eq_ignore_ascii_case("true")) {
        return Ok(None);
    }
    let unfit = |why: String| Refusal::Undatable(format!("its partition projection {why}"));
    let (_, columns) = date_keys(table, question)?;
    let declared = columns
        .first()
        .filter(|_| columns.len() == 1)
        .and_then(|key| parameter(&format!("projection.{}.format", key.name)));
    let pattern = match (question.columns()?.1, declared) {
        (None, Some(java)) => {
            from_java(java).ok_or_else(|| unfit(format!("has the format `{java}`; give `format` in the policy")))?
        }
        (format, _) => match Reader::new(&columns, format, question.cutoff)?.format() {
            Some(Format::Pattern(layout)) => layout.to_string(),
            Some(Format::Epoch(_)) => return Err(unfit("cannot be dated by an epoch".into())),
            None => "%Y-%m-%d".to_owned(),
        },
    };
    let pieces: Vec<_> = pattern.splitn(columns.len(), '/').collect();
    let by_key = table.keys.iter().map(|(key, _)| format!("{key}=${{{key}}}")).collect::<Vec<_>>().join("/");
    let template = match parameter("storage.location.template") {
        Some(template) => table
            .root
            .relative(template)
            .ok_or_else(|| unfit(format!("reads {template}, outside the table's location")))?,
        None => by_key.into(),
    };
    let mut layout = String::new();
    let mut rest = &*template;
    while let Some((before, tail)) = rest.split_once("${") {
        let (key, after) = tail.split_once('}').ok_or_else(|| unfit("has a template with an unclosed `${`".into()))?;
        let piece = columns.iter().zip(&pieces).find(|(column, _)| column.name.eq_ignore_ascii_case(key));
        layout += &(Layout::escape(before) + piece.map_or("*", |(_, piece)| piece));
        rest = after;
    }
    (layout + &Layout::escape(rest)).parse().map(Some).map_err(|why| unfit(format!("gives no date: {why}")))
}
