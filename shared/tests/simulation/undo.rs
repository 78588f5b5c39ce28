//! A drop is undone under faults, while the writer goes on, and then undone again.

use lakesweep_shared::report::{RunReport, Status};

use crate::scenario::{Command, Simulation, simulate};
use crate::terms::{Format, Terms};
use crate::weather::{Mishap, Weather};

/// Answers whether there were rows to bring back, and all of them came.
async fn drop_and_undo(simulation: &mut Simulation) -> Result<bool, String> {
    let wrong = simulation.run(Command::Sweep(None), None).await.filter(RunReport::is_ok).ok_or("the drop failed")?.run;
    let undo = || Command::Undo { run: wrong.clone(), force: false };
    simulation.world().lake.writer_is_tame = true;
    simulation.world().counts.clear();

    let (weather, crash_at) = (Weather::random(&mut simulation.rng), simulation.rng.u64(1..90));
    simulation.world().weather = weather;
    simulation.run(undo(), Some(Mishap::CrashAt(crash_at))).await;
    simulation.world().land_late_commit();
    simulation.pass_time(3).await;
    simulation.world().weather = Weather::default();
    let second = simulation.run(undo(), None).await.ok_or("an undo without faults gave no report")?;

    let world = simulation.world();
    world.violation.clone().map_or(Ok(()), Err)?;
    let rows = world.model.rows(&world.lake);
    let has_edited = ["writer: compact", "writer: delete a row"].iter().any(|act| world.counts.contains_key(act));
    match (second.is_ok(), world.lake.dropped.iter().find(|row| !rows.contains(row))) {
        (true, Some(row)) => Err(format!("the undo succeeded without {row:?}")),
        (true, None) => Ok(!world.lake.dropped.is_empty()),
        (false, _) if has_edited && second.tables[0].status == Status::Refused => Ok(false),
        (false, _) => Err(format!("the undo could not be finished: {:?}", second.tables[0].reason)),
    }
}

#[test]
fn an_undo_brings_each_row_back_once_and_keeps_later_writes() {
    let mut restored = 0;
    for seed in crate::seeds_in("LAKESWEEP_SEEDS").unwrap_or(0..40) {
        let terms = Terms {
            format: [Format::Iceberg, Format::Delta][seed as usize % 2],
            history_days: None,
            orphan_days: None,
            retention_days: Some(4),
            rows: seed % 4 < 2,
            undoes: true,
            twist: None,
            ..Terms::of(seed)
        };
        simulate(seed, terms, async |simulation| match drop_and_undo(simulation).await {
            Ok(whole) => restored += u64::from(whole),
            Err(what) => panic!("{}\nseed {seed}: {what}", simulation.world().trace.join("\n")),
        });
    }
    println!("{restored} drops were undone in full");
    assert!(restored > 0 || crate::seeds_in("LAKESWEEP_SEEDS").is_some());
}
