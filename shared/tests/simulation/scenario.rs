//! One seed from start to end: a table's past, some rounds of troubled runs, and then calm.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use fastrand::Rng;
use lakesweep_shared::context::Context;
use lakesweep_shared::policy::{Policy, Source};
use lakesweep_shared::report::{RunReport, Status};
use lakesweep_shared::state::State;
use lakesweep_shared::steps::local::{self, Options};
use lakesweep_shared::{clock, undo};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::client::Client;
use crate::lake::Lake;
use crate::terms::{Format, ROOT, Terms, Twist};
use crate::weather::{Mishap, Weather};
use crate::world::{Counts, World};
use crate::{erasure, models};

/// A drop, then the expiry of the snapshot that it pushed out of `keep_last`, and so on for each stage.
const RUNS_TO_CONVERGE: usize = 4;
/// Simulated time. A run that takes longer is taken to be stuck.
const LONGEST_RUN: Duration = Duration::from_hours(6);
/// That includes the wait for a dead holder's lease.
const LONGEST_CALM_RUN: Duration = Duration::from_mins(1);

#[derive(Clone, Copy, Debug)]
pub enum Script {
    Random,
    /// One run, whose only trouble is that it dies at this call.
    CrashAt(u64),
}

/// What happened under one seed.
pub struct Story {
    pub trace: Vec<String>,
    pub counts: Counts,
    pub calls_in_first_run: u64,
    pub deleted_in_first_run: usize,
    violation: Option<String>,
}

impl Story {
    pub fn assert_sound(&self) {
        if let Some(violation) = &self.violation {
            let upto = self.trace.iter().position(|line| line.starts_with("VIOLATION")).unwrap_or(0);
            panic!("{violation}\nafter:\n{}", self.trace[upto.saturating_sub(30)..upto].join("\n"));
        }
    }
}

pub enum Command {
    /// With the length of its steps.
    Sweep(Option<Duration>),
    Undo {
        run: String,
        force: bool,
    },
    /// Of the lake's `people`.
    Erase,
}

impl Command {
    async fn carry_out(self, ctx: &Context, table: &str, people: &[i64]) -> Option<RunReport> {
        match self {
            Self::Sweep(step) => Some(local::run(ctx, &Options { step, ..Options::default() }, &()).await),
            Self::Erase => erasure::command(ctx, table, people).await,
            Self::Undo { run, force } => {
                undo::run(ctx, &run, &undo::Options { force, ..Default::default() }).await.ok()
            }
        }
    }
}

pub struct Simulation {
    world: Arc<Mutex<World>>,
    policy: Arc<Policy>,
    pub rng: Rng,
}

/// Runs `body` on one thread with a paused clock, after the seed's table has been written for a week or two.
pub fn simulate<T>(seed: u64, terms: Terms, body: impl AsyncFnOnce(&mut Simulation) -> T) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        // The product's pauses take their jitter from this thread's generator.
        fastrand::seed(seed);
        let mut rng = Rng::with_seed(seed);
        clock::simulate(jiff::Timestamp::from_second(1_770_000_000 + rng.i64(0..30_000_000)).unwrap());
        let source = Source { name: "policy", folder: None, state: None };
        let policy = Arc::new(Policy::parse(terms.policy().as_bytes(), &source, clock::now()).unwrap());
        let mut lake = Lake::new(terms.clone(), rng.fork());
        let model = models::create(&mut lake);
        let mut world = World::new(lake, model);
        world.trace.push(format!("{terms:?}"));
        world.add_bystanders();
        let mut simulation = Simulation { world: Arc::new(Mutex::new(world)), policy, rng };
        let acts = simulation.rng.usize(8..20);
        simulation.pass_time(acts).await;
        body(&mut simulation).await
    })
}

pub fn play(seed: u64, script: Script) -> Story {
    simulate(seed, Terms::of(seed), async |simulation| {
        match script {
            Script::CrashAt(call) => drop(simulation.run(Command::Sweep(None), Some(Mishap::CrashAt(call))).await),
            Script::Random => {
                let most = if simulation.world().lake.terms.undoes { 6 } else { 3 };
                for _ in 0..simulation.rng.usize(1..=most) {
                    simulation.round().await;
                }
            }
        }
        simulation.converge().await;
        let world = &mut *simulation.world();
        Story {
            trace: std::mem::take(&mut world.trace),
            counts: std::mem::take(&mut world.counts),
            calls_in_first_run: world.runs[0].calls,
            deleted_in_first_run: world.runs[0].confirmed.len(),
            violation: world.violation.take().map(|what| format!("seed {seed}, {script:?}: {what}")),
        }
    })
}

impl Simulation {
    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    pub async fn pass_time(&mut self, acts: usize) {
        for _ in 0..acts {
            self.world().write();
            if self.rng.u8(..3) == 0 {
                self.world().move_guest();
            }
            sleep(Duration::from_secs(self.rng.u64(1..130_000))).await;
        }
    }

    pub fn random_command(&mut self, may_undo: bool) -> Command {
        let earlier = self.world().runs_that_dropped();
        match self.rng.choice(earlier).filter(|_| may_undo && self.rng.bool()) {
            Some(run) => Command::Undo { run, force: false },
            None => Command::Sweep((self.rng.u8(..3) == 0).then(|| Duration::from_millis(self.rng.u64(..400)))),
        }
    }

    async fn round(&mut self) {
        let weather = Weather::random(&mut self.rng);
        self.world().weather = weather;
        let undoes = self.world().lake.terms.undoes;
        let [first, second] = [(); 2].map(|()| (self.random_command(undoes), Mishap::random(&mut self.rng)));
        if matches!(first.1, Some(Mishap::FreezeAfter(_))) || self.rng.u8(..3) == 0 {
            self.world().count("runs: two at once");
            if matches!(first.0, Command::Undo { .. }) || matches!(second.0, Command::Undo { .. }) {
                self.world().count("undo: beside another run");
            }
            let delay = Duration::from_millis(self.rng.u64(..3000));
            let later = async {
                sleep(delay).await;
                self.run(second.0, second.1).await
            };
            futures::join!(self.run(first.0, first.1), later);
        } else {
            self.run(first.0, first.1).await;
        }
        self.world().land_late_commit();
        let acts = self.rng.usize(..4);
        self.pass_time(acts).await;
    }

    /// Gives the command a client of its own, and judges the report that it ends with. `None` if there is no report.
    pub async fn run(&self, command: Command, mishap: Option<Mishap>) -> Option<RunReport> {
        if matches!(command, Command::Sweep(Some(_))) {
            self.world().count("runs: in short steps");
        }
        // With no catalog named, nothing of AWS is set up.
        let base = local::context(Policy { catalog: None, ..(*self.policy).clone() }).await.unwrap();
        let run = self.world().begin(&base.run, matches!(command, Command::Undo { .. }), mishap);
        let client = Arc::new(Client { world: self.world.clone(), run, killed: Notify::new() });
        let ctx = Context {
            policy: self.policy.clone(),
            storage: client.clone(),
            catalog: Some(client.clone()),
            state: State::new(self.policy.state.clone(), client.clone()),
            dry_run: self.world().lake.terms.twist == Some(Twist::DryRun),
            ..base
        };
        let table = if self.world().lake.terms.format == Format::Folder { ROOT } else { "db.t" };
        let people = Vec::from_iter(self.world().lake.people.iter().copied());
        let report = tokio::select! {
            biased;
            () = client.killed.notified() => None,
            report = Box::pin(command.carry_out(&ctx, table, &people)) => report,
            () = sleep(LONGEST_RUN) => {
                self.world().violate("a run does not end".into());
                None
            }
        };
        self.world().end(run, report.as_ref());
        report
    }

    /// Without faults or writers, runs must succeed, come to rest, and leave nothing that is due.
    async fn converge(&mut self) {
        self.world().weather = Weather::default();
        let terms = self.world().lake.terms.clone();
        let overlapped = self.world().counts.contains_key("runs: two at once");
        for _ in 0..RUNS_TO_CONVERGE {
            let began = Instant::now();
            let report = self.run(Command::Sweep(None), None).await;
            let world = &mut *self.world();
            if began.elapsed() > LONGEST_CALM_RUN {
                return world.violate("a run without faults took more than a minute".into());
            }
            let Some(status) = report.and_then(|report| Some(report.tables.first()?.status)) else {
                return world.violate("a run without faults did not reach the table".into());
            };
            match terms.twist {
                Some(twist) if twist.allows(status) => return,
                None if status == Status::Ok => {}
                None if status == Status::Unchanged => {
                    let leftover = world.model.overdue(&world.lake, overlapped);
                    return leftover.into_iter().for_each(|what| world.violate(format!("{what} is left behind")));
                }
                _ => return world.violate(format!("a run without faults ended as {status:?}")),
            }
        }
        self.world().violate(format!("{RUNS_TO_CONVERGE} runs without faults did not come to rest"));
    }
}
