//! A compaction beside a writer that does nothing but delete rows by position.

use crate::scenario::{Command, simulate};
use crate::terms::{Format, Terms};
use crate::weather::Weather;

#[test]
fn a_compaction_lands_with_the_deletes_that_were_made_meanwhile() {
    [Format::Iceberg, Format::Delta].into_iter().for_each(compact_beside_deletes);
}

fn compact_beside_deletes(format: Format) {
    let mut carried = 0;
    for seed in crate::seeds_in("LAKESWEEP_SEEDS").unwrap_or(0..40) {
        let terms = Terms {
            format,
            history_days: None,
            orphan_days: None,
            retention_days: None,
            rows: false,
            compact: true,
            undoes: false,
            guest: None,
            twist: None,
            ..Terms::of(seed)
        };
        simulate(seed, terms, async |simulation| {
            simulation.pass_time(20).await;
            simulation.world().lake.writer_only_deletes = true;
            simulation.world().weather = Weather { writer: 10, writer_acts: 12, ..Weather::default() };
            let report = simulation.run(Command::Sweep(None), None).await.expect("a report");
            let world = simulation.world();
            assert_eq!((&world.violation, report.is_ok()), (&None, true), "seed {seed}\n{}", world.trace.join("\n"));
            let done = report.tables[0].rewrite.unwrap_or_default();
            let written =
                world.lake.objects.keys().filter(|uri| uri.contains("/lakesweep-") && !uri.contains("-deletes-"));
            assert_eq!(
                written.count() as u64,
                done.written_files.unwrap_or(0),
                "seed {seed}: files were written twice"
            );
            carried += u64::from(world.counts.contains_key("product: delete file"));
        });
    }
    println!("{carried} compactions wrote deletes");
    assert!(carried > 0 || crate::seeds_in("LAKESWEEP_SEEDS").is_some());
}
