use std::path::Path;

use super::*;
use crate::catalog::Table;

const HEAD: &str = "version: 1\ncatalog: {type: glue}\nstate: state\n";

fn parse(bytes: &[u8]) -> crate::Result<Policy> {
    let source = Source { name: "p.yaml", folder: Some(Path::new("/policies")), state: None };
    Policy::parse(bytes, &source, "2026-01-18T12:00:00Z".parse().unwrap())
}

fn with(rest: &str) -> Policy {
    parse(format!("{HEAD}{rest}").as_bytes()).unwrap()
}

fn error(rest: &str) -> String {
    parse(format!("{HEAD}{rest}").as_bytes()).unwrap_err().to_string()
}

fn table(name: &str) -> Table {
    let (database, name) = name.split_once('.').unwrap();
    Table::in_catalog(database, name, Kind::Iceberg)
}

#[test]
fn a_later_section_replaces_an_earlier_one_whole() {
    let policy = with(
        "rules:
          - {name: all, tables: ['*'], snapshots: {older_than: 5d, keep_last: 9}, orphans: {}, keep_at_least: 7y}
          - {name: one, tables: [a.t], snapshots: {older_than: 9d}, keep_at_least: 1d}",
    );
    let terms = policy.terms(&table("a.t"));
    let snapshots = terms.snapshots.unwrap();
    assert_eq!((snapshots.rule.as_str(), snapshots.keep_last), ("one", None));
    assert_eq!(terms.orphans.unwrap().rule, "all");
    assert_eq!(terms.keep_at_least.len(), 2);
}

#[test]
fn no_rule_means_no_action() {
    let policy = with(
        "rules: [{tables: 'a.*', except: ['A.TMP_*'], snapshots: {}}, {tables: b.t, formats: delta, orphans: {}}]",
    );
    assert!(policy.terms(&table("a.t")).orphans.is_none());
    for name in ["a.tmp_1", "ab.t", "b.t"] {
        assert!(policy.terms(&table(name)).rules.is_empty(), "{name}");
    }
}

#[test]
fn a_hold_covers_names_in_any_case_and_overlapping_paths() {
    let policy = with("holds: [{name: h, tables: [Finance.Payments], paths: [s3://b/held/]}]");
    assert!(policy.hold_on("finance.payments", None).is_some());
    for (place, held) in [("s3://b/held/t", true), ("s3a://b", true), ("s3://b/held2", false)] {
        assert_eq!(policy.hold_on("x.y", Location::parse(place).as_ref()).is_some(), held, "{place}");
    }
}

#[test]
fn relative_paths_are_relative_to_the_file() {
    assert_eq!(with("").state.to_string(), "/policies/state");
}

#[test]
fn saved_forms_read_alike() {
    let text = format!("{HEAD}rules:\n  - tables: [a.t]\n    snapshots: {{keep_last: 3}}\n");
    let wide: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let json = r#"{"version": 1, "catalog": {"type": "glue"}, "state": "s",
	"rules": [{"tables": ["a.t"], "snapshots": {"keep_last": 3}}]}"#;
    for bytes in [format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes(), wide, json.into()] {
        assert_eq!(parse(&bytes).unwrap().terms(&table("a.t")).snapshots.unwrap().keep_last, Some(3));
    }
}

#[test]
fn mistakes_name_the_line_and_the_fix() {
    let rule = |body: &str| format!("rules:\n  - name: r\n    tables: [a.t]\n    {body}\n");
    let cases = [
        (rule("snapshot: {}"), "line 7: unknown key `snapshot`; did you mean `snapshots`?"),
        (rule("snapshots: {olderthan: 5d}"), "line 7: unknown key `olderthan`; did you mean `older_than`?"),
        (rule("tables: [b.t]"), "line 7: the key `tables` is repeated"),
        (rule("snapshots: {older_than: 5}"), "line 7: `5` is not a duration: it has no unit"),
        (rule("orphans: {older_than: 3m}"), "line 7: `3m` is not a duration: `m` could be minutes or months"),
        (rule("orphans: {older_than: 23h}"), "line 7: rule `r`: `orphans.older_than` is under 24 hours"),
        (rule("snapshots: {older_than: 2026-01-18}"), "line 7: rule `r`: `snapshots.older_than` is under 24 hours"),
        (rule("snapshots: {older_than: 2026-01-19}"), "line 7: rule `r`: `snapshots.older_than` is in the future"),
        (rule("snapshots: {keep_last: 0}"), "line 7: `keep_last` must be at least 1"),
        (rule("snapshots:"), "has no value"),
        (rule("snapshots: {}\n    max_drop_percent:"), "has no value"),
        (rule("except: [tmp]"), "`tmp` is not a table's full name"),
        (rule("engine: athena\n    snapshots: {}"), "needs both `snapshots` and `orphans`"),
        ("holds: [{name: h, tables: [payments]}]".into(), "line 4: hold `h`: `payments` is not a table's full name"),
        ("holds: [{name: h, tables: 'a.b, a.c'}]".into(), "looks like several names"),
        ("timezone: Mars/Olympus".into(), "line 4: `Mars/Olympus` is not a time zone"),
        ("limits: {max_drop_percent: 101}".into(), "line 4: `max_drop_percent` must be between 0 and 100"),
    ];
    for (text, expected) in cases {
        assert!(error(&text).contains(expected), "{}\nlacks: {expected}", error(&text));
    }
    assert!(parse(b"version: 2\nnovelty: 1").unwrap_err().to_string().contains("reads version 1"));
    assert!(parse(b"# nothing\n").unwrap_err().to_string().contains("empty"));
}
