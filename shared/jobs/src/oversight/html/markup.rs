//! The pieces that every section is made of. Text enters a page only through [`Text`].

use std::fmt::{self, Display, Write};

use lakesweep_core::report::{dollars, grouped};

/// Safe in an element and in a quoted attribute.
pub struct Text<'a>(pub &'a str);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", u32::from(c)),
            // These would hide, or turn round, the text beside them.
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => write!(f, "{}", c.escape_unicode()),
            _ if c.is_control() && c != '\n' => write!(f, "{}", c.escape_default()),
            _ => f.write_char(c),
        })
    }
}

/// An amount with its thousands grouped, ready for the page.
pub fn money(amount: f64) -> String {
    if amount < 1000.0 { Text(&dollars(amount)).to_string() } else { format!("${}", grouped(amount.round() as u64)) }
}

/// A share of the largest, as a CSS length. Anything above nothing stays visible.
pub fn share(amount: f64, largest: f64) -> String {
    if amount > 0.0 { format!("{:.1}%", (amount / largest * 100.0).clamp(1.0, 100.0)) } else { "0".to_owned() }
}

/// Closed until it is clicked or found by a search. Both arguments are markup.
pub fn folded(summary: &str, body: &str) -> String {
    format!("<details class=fold><summary>{summary}</summary>{body}</details>")
}

pub fn section(id: &str, title: &str, body: &str) -> String {
    if body.is_empty() { String::new() } else { format!("<section id={id}><h2>{title}</h2>\n{body}</section>\n") }
}

pub fn names<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let items: String = names.into_iter().map(|name| format!("<li>{}</li>", Text(name))).collect();
    format!("<ul class=names>{items}</ul>")
}
