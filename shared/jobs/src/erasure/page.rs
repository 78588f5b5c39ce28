//! The certificate as one page, for somebody outside engineering to read and print.

use jiff::Timestamp;
use lakesweep_core::count;
use lakesweep_core::report::grouped;
use lakesweep_people::NearMatches;

use super::certificate::{Certificate, Certified};
use crate::oversight::html::Text;

const STYLE: &str = "body{font:16px/1.5 Georgia,serif;color:#1a1a1a;max-width:46em;margin:3em auto;padding:0 1em}\
h1{font-size:2em;margin:0}h2{font-size:1.1em;margin:1.8em 0 .4em}small,footer{color:#555}\
table{border-collapse:collapse;width:100%}th,td{text-align:left;vertical-align:top;padding:.4em 1em .4em 0;\
border-bottom:1px solid #ccc;overflow-wrap:anywhere}thead th{overflow-wrap:normal}.n{text-align:right}\
tr{break-inside:avoid}footer{margin-top:2em;font-size:.85em}@media print{body{margin:0;font-size:11pt}}";

fn date(time: Timestamp) -> String {
    time.strftime("%-d %B %Y, %H:%M UTC").to_string()
}

fn row(table: &Certified) -> String {
    let place = table.location.as_ref().map(ToString::to_string).filter(|place| *place != table.name);
    let earlier = table.asked_as.as_ref().map(|name| format!("called {name} when the request was made"));
    let notes = place.into_iter().chain(earlier).chain(table.dropped.then(|| "dropped since the request".to_owned()));
    format!(
        "<tr><td>{}{}<td class=n>{}<td class=n>{}<td>{}\n",
        Text(&table.name),
        notes.map(|note| format!("<br><small>{}</small>", Text(&note))).collect::<String>(),
        grouped(table.deleted_rows),
        grouped(table.objects_scanned),
        table.scanned.map(date).unwrap_or_default(),
    )
}

pub fn render(certificate: &Certificate) -> String {
    let Certificate { identifiers, identifiers_found, identifiers_not_found, tables, .. } = certificate;
    let near = match certificate.near_matches {
        Some(NearMatches::Erase) => "Taken to be the same people, on the requester's word, and erased",
        Some(NearMatches::Keep) => "Taken to be other people, on the requester's word, and kept",
        None => "None remained",
    };
    let facts = [
        ("Request", certificate.request.clone()),
        ("Made", date(certificate.created)),
        ("Completed", date(certificate.completed)),
        ("People were identified by", certificate.columns.join(" and ")),
        ("Identifiers in the request", grouped(*identifiers)),
        ("Found, and erased", grouped(*identifiers_found)),
        ("Not found in any of these tables", grouped(*identifiers_not_found)),
        ("Nearly equal values", near.to_owned()),
    ];
    let facts: String = facts.iter().map(|(name, value)| format!("<tr><th>{name}<td>{}\n", Text(value))).collect();
    let of_tables =
        tables.iter().flat_map(|table| table.out_of_reach.iter().map(|what| format!("{}: {what}", table.name)));
    let limits: String = certificate
        .out_of_reach
        .iter()
        .cloned()
        .chain(of_tables)
        .map(|what| format!("<li>{}\n", Text(&what)))
        .collect();
    format!(
        "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n\
         <meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <meta name=viewport content='width=device-width, initial-scale=1'>\n\
         <title>Certificate of erasure {id}</title>\n<style>{STYLE}</style>\n\
         <h1>Certificate of erasure</h1>\n\
         <p>A request to erase {asked} from {places} has been carried out, and {rows} removed. Afterwards every stored \
         file of these tables was searched, with their history and old versions, and none of the identifiers was found.\n\
         <table>\n{facts}</table>\n<h2>Where</h2>\n\
         <table><thead><tr><th>Table<th class=n>Rows removed<th class=n>Objects searched<th>Last searched</thead>\n{tables}</table>\n\
         <h2>What this certificate does not cover</h2>\n<ul>\n{limits}</ul>\n\
         <footer>Written by lakesweep. The identifiers are not shown, and its copy of them is destroyed when it writes \
         this page. The same facts are in certificate.json.</footer>\n",
        id = Text(&certificate.request),
        asked = count(*identifiers, "identifier"),
        places = count(tables.len() as u64, "table"),
        rows = count(tables.iter().map(|table| table.deleted_rows).sum(), "row"),
        tables = tables.iter().map(row).collect::<String>(),
    )
}
