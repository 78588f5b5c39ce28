//! What tables hold. A simulated table has one file damaged, and the real steps run over it.

use fastrand::Rng;

use super::{mutate, seeds};
use crate::scenario::{Command, Simulation, simulate};
use crate::terms::{Format, ROOT, Terms, Twist};

const CASES: usize = 60;

fn terms(seed: u64, format: Format, twist: Option<Twist>) -> Terms {
    let (history_days, orphan_days, retention_days) = (Some(3), Some(1), Some(5));
    Terms { format, history_days, orphan_days, retention_days, twist, ..Terms::of(seed) }
}

/// Changes one of the files whose names end as given. Answers with its URI, and what it held.
fn damage(
    simulation: &Simulation,
    rng: &mut Rng,
    ending: &str,
    how: fn(&mut Rng, &[u8]) -> Vec<u8>,
) -> (String, Vec<u8>) {
    let lake = &mut simulation.world().lake;
    let uris: Vec<_> = lake.below(ROOT).map(|(uri, _)| uri.clone()).filter(|uri| uri.ends_with(ending)).collect();
    let uri = if ending == ".metadata.json" { lake.pointer.clone() } else { rng.choice(uris).expect("a file") };
    let stored = lake.objects.get_mut(&uri).unwrap();
    let original = stored.body.to_vec();
    stored.body = how(rng, &original).into();
    (uri, original)
}

/// The run must end without a panic, in whichever task. Some damage must be noticed.
fn survives(format: Format, ending: &str, how: fn(&mut Rng, &[u8]) -> Vec<u8>) {
    let mut noticed = 0;
    for seed in seeds() {
        simulate(seed, terms(seed, format, Some(Twist::DryRun)), async |simulation| {
            let mut rng = Rng::with_seed(seed);
            for case in 0..CASES {
                let (uri, original) = damage(simulation, &mut rng, ending, how);
                let report = simulation.run(Command::Sweep(None), None).await.expect("the run ends");
                let reason = report.tables[0].reason.clone().unwrap_or_default();
                assert!(!reason.contains("panicked"), "seed {seed}, case {case}, {uri}: {reason}");
                noticed += usize::from(!report.is_ok());
                simulation.world().lake.objects.get_mut(&uri).unwrap().body = original.into();
            }
        });
    }
    assert!(noticed > 0);
}

#[test]
fn a_damaged_avro_header_is_no_panic() {
    survives(Format::Iceberg, ".avro", mutate);
}

#[test]
fn damaged_avro_records_are_no_panic() {
    survives(Format::Iceberg, ".avro", |rng, file| {
        let (before, block) = file.split_at(crate::models::iceberg::avro::start_of_last_block(file));
        let mut damaged = mutate(rng, block);
        // At its old length the block gets past the container's checks, and reaches the decoding of records.
        damaged.resize(block.len() - 16, 0);
        [before, &damaged, &block[damaged.len()..]].concat()
    });
}

#[test]
fn damaged_iceberg_metadata_is_no_panic() {
    survives(Format::Iceberg, ".metadata.json", mutate);
}

#[test]
fn a_damaged_delta_log_is_no_panic() {
    survives(Format::Delta, ".json", mutate);
}

#[test]
fn a_manifest_cut_off_anywhere_costs_no_file() {
    for seed in seeds().flat_map(|seed| seed * 10..seed * 10 + 10) {
        let terms = Terms { retention_days: None, rows: false, compact: false, ..terms(seed, Format::Iceberg, None) };
        simulate(seed, terms, async |simulation| {
            damage(simulation, &mut Rng::with_seed(seed), ".avro", |rng, file| {
                let anywhere = rng.usize(..file.len());
                let between_blocks = crate::models::iceberg::avro::start_of_last_block(file);
                file[..if rng.bool() { anywhere } else { between_blocks }].to_vec()
            });
            simulation.run(Command::Sweep(None), None).await;
            assert_eq!(simulation.world().violation, None, "seed {seed}");
        });
    }
}

#[test]
fn a_damaged_deletion_vector_brings_no_row_back() {
    let mut noticed = 0;
    for seed in seeds().flat_map(|seed| seed * 15..seed * 15 + 15) {
        let terms = Terms { history_days: None, orphan_days: None, compact: true, ..terms(seed, Format::Delta, None) };
        simulate(seed, terms, async |simulation| {
            let mut rng = Rng::with_seed(seed);
            for (_, vector) in simulation.world().lake.objects.iter_mut().filter(|(uri, _)| uri.ends_with(".bin")) {
                vector.body = mutate(&mut rng, &vector.body).into();
            }
            let report = simulation.run(Command::Sweep(None), None).await.expect("the run ends");
            let reason = report.tables[0].reason.clone().unwrap_or_default();
            assert!(report.is_ok() || reason.contains("deletion vector"), "seed {seed}: {reason}");
            assert_eq!(simulation.world().violation, None, "seed {seed}");
            noticed += usize::from(!report.is_ok());
        });
    }
    assert!(noticed > 0);
}
