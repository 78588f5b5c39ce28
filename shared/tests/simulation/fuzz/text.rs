//! What people type.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use lakesweep_shared::dating::{Cutoff, Dated, Layout};
use lakesweep_shared::people::read_identifiers;
use lakesweep_shared::policy::{Age, DayEdge, OlderThan, Policy, Source};
use lakesweep_shared::storage::Location;

use super::fuzz;

const NOW: Timestamp = Timestamp::constant(1_770_000_000, 0);

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

#[test]
fn an_age_reads_back_as_printed_and_never_reaches_into_the_future() {
    fuzz(&["90d", "90 days", "P1Y2M3DT4H5M6S", "interval 7 days 3 hours", "6mo", "0s"], 5000, |input| {
        let Ok(age) = text(input).parse::<Age>() else { return false };
        assert_eq!(age.to_string().parse(), Ok(age.clone()));
        assert!(age.cutoff(NOW, &TimeZone::UTC, DayEdge::StartOfDay) <= age.before(NOW, &TimeZone::UTC));
        assert!(age.before(NOW, &TimeZone::UTC).as_millisecond() <= NOW.as_millisecond() - age.shortest_ms());
        true
    });
}

#[test]
fn an_older_than_gives_a_cutoff_or_quotes_what_was_typed() {
    fuzz(&["2026-01-15", "2026/01/15 08:00:00 UTC", "2026-01-15T08:00:00+02:00", "5d"], 5000, |input| {
        let parsed = OlderThan::try_from(text(input)).map(|older_than| older_than.cutoff(NOW, &TimeZone::UTC));
        parsed.inspect_err(|message| assert!(message.contains(&text(input)))).is_ok()
    });
}

#[test]
fn a_layout_reads_back_as_printed() {
    fuzz(&["%Y/%m/%d", "year=%Y/month=%m", "*/dt=%F/%H", "log-*-%Y%m%d*.gz", "%F %T"], 5000, |input| {
        let Ok(layout) = text(input).parse::<Layout>() else { return false };
        for path in ["2025/01/15/f", "year=2025/month=1", "é/dt=2025-01-15/23", "log-é-20250115.gz", ""] {
            assert!(layout.read_path(path).is_none_or(|(_, rest)| path.ends_with(rest)));
        }
        assert!(layout.to_string().trim().parse::<Layout>().is_ok());
        true
    });
}

#[test]
fn a_path_is_old_only_if_it_spells_a_real_day_before_the_cutoff() {
    let (layout, cutoff) = ("%Y/%m/%d".parse::<Layout>().unwrap(), Cutoff::new(NOW, &TimeZone::UTC));
    fuzz(&["2025/01/15/f", "2024/2/29/f", "2026/02/01/f", "2026/02/02/f", "2031/12/31"], 5000, |input| {
        let path = text(input);
        let Some((period, _)) = layout.read_path(&path) else { return false };
        let parts: Vec<i16> = path.split('/').take(3).map(|part| part.parse().unwrap()).collect();
        let day = jiff::civil::Date::new(parts[0], parts[1] as i8, parts[2] as i8).unwrap();
        assert_eq!(cutoff.judge(period) == Dated::Old, day < TimeZone::UTC.to_datetime(NOW).date());
        true
    });
}

#[test]
fn a_location_reads_back_as_printed_and_holds_only_what_is_below_it() {
    let samples = ["s3://lake/db/t/", "s3a://lake/a%20b//c", "file:///lake/./t", "file:/lake/t", "/lake/t"];
    fuzz(&samples, 5000, |input| {
        let Some(place) = Location::parse(&text(input)) else { return false };
        assert_eq!(Location::parse(&place.to_string()).as_ref(), Some(&place));
        assert_eq!(place.relative(&place.join("f").to_string()).as_deref(), Some("f"));
        assert!(place.key().is_empty() || place.relative(&format!("{place}2/f")).is_none());
        assert!(!place.is_local() || place.key().split('/').all(|part| part != ".."));
        true
    });
}

#[test]
fn a_policy_is_read_or_refused_under_its_own_name() {
    let mut samples: Vec<_> = (0..12).map(|seed| crate::terms::Terms::of(seed).policy()).collect();
    samples.push(
        "version: 1\ncatalog: {type: glue}\nstate: s3://ops/s\ntimezone: Europe/Paris\nrules:\n- tables: ['db.*']\n  \
         keep_at_least: 7y\n  archive: {column: day, tiers: [{after: 30d, class: GLACIER_IR}]}\n"
            .to_owned(),
    );
    fuzz(&samples.iter().map(String::as_str).collect::<Vec<_>>(), 250, |input| {
        let policy = Policy::parse(input, &Source { name: "typed.yaml", folder: None, state: None }, NOW);
        policy.inspect_err(|error| assert!(error.to_string().starts_with("typed.yaml"), "{error}")).is_ok()
    });
}

#[test]
fn a_values_file_gives_whole_values_or_an_error_that_quotes_none() {
    let samples = ["zoe\nzed\n", "\u{feff}who\r\n\"zoe, z\"\r\n\r\n'zed'\r\n", "sep=;\nid;who\n1;zoe\n2;\"z\"\"ed\"\n"];
    fuzz(&samples, 1000, |input| {
        let found = read_identifiers(input, &["who".to_owned()], false).map(|sheet| sheet.identifiers);
        for identifier in found.iter().flatten() {
            assert!(identifier.line > 0 && !identifier.value.is_empty());
            assert!(!identifier.value.contains(char::is_control));
        }
        found.inspect_err(|message| assert!(!message.contains('z'), "{message}")).is_ok()
    });
}
