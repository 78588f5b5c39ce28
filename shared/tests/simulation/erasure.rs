//! People are erased under faults, while the writer goes on, loads their rows again and rolls the table back.

use std::collections::BTreeSet;
use std::time::Duration;

use lakesweep_shared::context::Context;
use lakesweep_shared::erasure::Mode;
use lakesweep_shared::people::read_identifiers;
use lakesweep_shared::report::RunReport;
use lakesweep_shared::steps::erase::{self, Asked};
use serde_json::Value;
use tokio::time::sleep;

use crate::data::ids_in;
use crate::lake::{Lake, now_ms};
use crate::scenario::{Command, Simulation, simulate};
use crate::terms::{DAY_MS, Format, ROOT, STATE, Terms};
use crate::weather::{Mishap, Weather};
use crate::world::Counts;

const FORMATS: [Format; 3] = [Format::Iceberg, Format::Delta, Format::Folder];
const DAYS_TO_FINISH: u64 = 30;

/// What `lakesweep erase --yes` does.
pub async fn command(ctx: &Context, table: &str, people: &[i64]) -> Option<RunReport> {
    let (columns, lines) = (vec!["id".to_owned()], people.iter().map(|id| format!("{id}\n")).collect::<String>());
    let sheet = read_identifiers(lines.as_bytes(), &columns, false).unwrap();
    let selection = lakesweep_shared::discover::Selection(vec![table.parse().unwrap()]);
    let asked = Asked { selection, columns, columns_in: Vec::new(), ignored: Vec::new(), sheet };
    let prepared = erase::prepare(ctx.clone(), asked).await.ok()?;
    prepared.request.store(&ctx.state).await.ok()?;
    Some(erase::run(&prepared, Mode::Now, &()).await.report)
}

impl Lake {
    fn records(&self, ending: &str) -> Vec<Value> {
        let prefix = format!("{STATE}/erasures/");
        let own = self.below(&prefix).filter(|(uri, _)| uri.contains(ending));
        own.map(|(_, record)| serde_json::from_slice(&record.body).unwrap()).collect()
    }

    pub fn is_certified(&self) -> bool {
        !self.records("/certificate.json").is_empty()
    }

    /// No scan can see what is written after it, so files count if they were there when the certifying run began.
    pub fn judge_certificate(&self, began_ms: i64, certificate: &[u8]) -> Result<(), String> {
        let prefix = format!("{ROOT}/");
        let mut files = self.below(&prefix).filter(|(_, file)| file.modified_ms < began_ms);
        if let Some((uri, _)) = files.find(|(_, file)| ids_in(&file.body).iter().any(|id| self.people.contains(id))) {
            return Err(format!("a certificate was written, and {uri} holds one of its people"));
        }
        let rows = serde_json::from_slice::<Value>(certificate).unwrap()["tables"][0]["deleted_rows"].as_u64().unwrap();
        // A row that a roll-back has brought back may count once. Retention takes people's rows too, and counts none.
        let least = if self.terms.retention_days.is_some() { 0 } else { BTreeSet::from_iter(&self.erased).len() };
        if (least..=self.erased.len()).contains(&(rows as usize)) {
            return Ok(());
        }
        Err(format!("{:?} were erased, and the certificate counts {rows} rows", self.erased))
    }
}

fn terms(seed: u64) -> Terms {
    let (format, usual) = (FORMATS[seed as usize % FORMATS.len()], Terms::of(seed * 6));
    let has_log = format != Format::Folder;
    let retention_days = usual.retention_days.filter(|_| has_log && seed % 2 == 1);
    Terms {
        format,
        erases: true,
        partitioned: usual.partitioned && has_log,
        history_days: has_log.then(|| usual.history_days.unwrap_or(3)),
        keep_last: 1,
        orphan_days: has_log.then(|| usual.orphan_days.unwrap_or(2)),
        retention_days,
        rows: usual.rows && retention_days.is_some(),
        compact: usual.compact && has_log,
        undoes: usual.undoes && retention_days.is_some(),
        guest: None,
        twist: None,
        ..usual
    }
}

impl Simulation {
    /// Some of all the rows that were ever written, and somebody who never had one.
    fn choose_people(&mut self) {
        let lake = &mut self.world().lake;
        let all: Vec<_> = lake.below(ROOT).flat_map(|(_, file)| ids_in(&file.body)).collect();
        lake.people = (0..3).filter_map(|_| lake.pick(&all)).chain([987_654]).collect();
    }

    /// The command is given again for as long as no request is stored, and now and then afterwards.
    fn next_command(&mut self) -> Command {
        let (is_open, is_certified, undoes) = {
            let lake = &self.world().lake;
            (!lake.records("/open/").is_empty(), lake.is_certified(), lake.terms.undoes)
        };
        if !is_certified && (!is_open || self.rng.u8(..3) == 0) { Command::Erase } else { self.random_command(undoes) }
    }

    async fn troubled_round(&mut self) {
        let weather = Weather::random(&mut self.rng);
        self.world().weather = weather;
        let mishap = Mishap::random(&mut self.rng).map(|mishap| match mishap {
            Mishap::CrashAt(calls) => Mishap::CrashAt(calls * self.rng.u64(1..5)),
            Mishap::FreezeAfter(calls) => Mishap::FreezeAfter(calls * self.rng.u64(1..5)),
        });
        let (first, undoes) = (self.next_command(), self.world().lake.terms.undoes);
        let rival = self.rng.bool().then(|| (self.random_command(undoes), Duration::from_millis(self.rng.u64(..5000))));
        let beside = async {
            let (command, delay) = rival?;
            sleep(delay).await;
            self.run(command, None).await
        };
        futures::join!(self.run(first, mishap), beside);
        self.world().land_late_commit();
        let acts = self.rng.usize(..5);
        self.pass_time(acts).await;
    }

    /// With no faults, no writer and no tag in the way, a run every few days must certify within a month.
    async fn finish_erasure(&mut self) -> Result<(), String> {
        {
            let world = &mut *self.world();
            world.weather = Weather::default();
            world.model.drop_refs(&mut world.lake);
        }
        let last_ms = now_ms() + DAYS_TO_FINISH as i64 * DAY_MS;
        while now_ms() < last_ms {
            let is_stored = !self.world().lake.records("/open/").is_empty() || self.world().lake.is_certified();
            self.run(if is_stored { Command::Sweep(None) } else { Command::Erase }, None).await;
            let is_over = {
                let world = self.world();
                world.violation.clone().map_or(Ok(()), Err)?;
                world.lake.is_certified() && world.lake.records("/open/").is_empty()
            };
            if is_over {
                return Ok(());
            }
            sleep(Duration::from_hours(72)).await;
        }
        Err(format!("the erasure is not over after {DAYS_TO_FINISH} days"))
    }

    fn assert_sound(&self, result: Result<(), String>, case: &str) {
        if let Err(what) = result {
            let trace = &self.world().trace;
            let upto = trace.iter().position(|line| line.starts_with("VIOLATION")).unwrap_or(trace.len());
            panic!("{}\n{}\n{case}: {what}", trace[0], trace[upto.saturating_sub(60)..upto].join("\n"));
        }
    }
}

#[test]
fn an_erasure_under_faults_and_writers_is_certified_only_when_it_is_true() {
    let (asked, mut total) = (crate::seeds_in("LAKESWEEP_SEEDS"), Counts::new());
    for seed in asked.clone().unwrap_or(0..45) {
        simulate(seed, terms(seed), async |simulation| {
            simulation.choose_people();
            for _ in 0..simulation.rng.usize(1..7) {
                simulation.troubled_round().await;
            }
            let result = simulation.finish_erasure().await;
            if asked.as_ref().is_some_and(|seeds| seeds.end - seeds.start == 1) {
                println!("{}", simulation.world().trace.join("\n"));
            }
            simulation.assert_sound(result, &format!("seed {seed}"));
            simulation.world().counts.iter().for_each(|(event, count)| *total.entry(event).or_default() += count);
        });
    }
    println!("{total:#?}");
    let expected = ["product: replaced a file", "product: certificate", "writer: backfill", "writer: go back"];
    assert!(asked.is_some() || expected.iter().all(|event| total.contains_key(event)));
}

/// Plays a seed whose only trouble is that its `nth` run dies at `call`. Answers with the calls of each run.
fn with_crash(seed: u64, nth: usize, call: u64) -> (Vec<u64>, usize) {
    let quiet = Terms { retention_days: None, rows: false, compact: false, undoes: false, ..terms(seed) };
    simulate(seed, quiet, async |simulation| {
        simulation.choose_people();
        {
            let world = &mut *simulation.world();
            world.model.drop_refs(&mut world.lake);
        }
        for (run, command) in [Command::Erase, Command::Sweep(None)].into_iter().enumerate().take(nth + 1) {
            simulation.run(command, (run == nth).then_some(Mishap::CrashAt(call))).await;
            sleep(Duration::from_hours(24 * 8)).await;
        }
        let result = simulation.finish_erasure().await;
        simulation.assert_sound(result, &format!("seed {seed}, run {nth}, call {call}"));
        let world = simulation.world();
        (world.runs.iter().map(|run| run.calls).collect(), world.lake.erased.len())
    })
}

#[test]
fn an_erasure_that_dies_at_any_call_is_finished_by_later_runs() {
    for format in FORMATS {
        let mut fitting = (0..60).filter(|seed| terms(*seed).format == format);
        let seed = fitting.find(|seed| with_crash(*seed, 1, u64::MAX).1 > 1).expect("a seed with rows to erase");
        for (nth, calls) in with_crash(seed, 1, u64::MAX).0.into_iter().enumerate().take(2) {
            for call in 1..=calls {
                with_crash(seed, nth, call);
            }
        }
    }
}
