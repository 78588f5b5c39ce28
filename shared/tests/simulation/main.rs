//! The real steps, run over a faulty lake in memory and judged by a model of each table. See `docs/simulation.md`.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod client;
mod compaction;
mod data;
mod erasure;
mod fuzz;
mod journal;
mod lake;
mod models;
mod rest;
mod scenario;
mod terms;
mod undo;
mod weather;
mod world;

use std::ops::Range;

use crate::scenario::{Script, play};
use crate::terms::{Format, Terms};
use crate::world::Counts;

/// What a variable such as `LAKESWEEP_SEEDS` asks for: `17` is one seed, and `0..10000` a range.
fn seeds_in(variable: &str) -> Option<Range<u64>> {
    let text = std::env::var(variable).ok()?;
    let number = |part: &str| part.parse().unwrap_or_else(|_| panic!("{variable} takes 17 or 0..10000, not `{text}`"));
    Some(match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    })
}

#[test]
fn no_seed_loses_data_and_each_converges() {
    let asked = seeds_in("LAKESWEEP_SEEDS");
    let seeds = asked.clone().unwrap_or(0..400);
    assert!(!seeds.is_empty(), "LAKESWEEP_SEEDS names no seed");
    let mut total = Counts::new();
    for seed in seeds.clone() {
        // The default seeds go past 120 only while a rare event has yet to happen.
        if asked.is_none() && seed >= 120 && world::EXPECTED.iter().all(|event| total.contains_key(event)) {
            break;
        }
        let story = play(seed, Script::Random);
        if seeds.end - seeds.start == 1 {
            println!("{}", story.trace.join("\n"));
        }
        story.assert_sound();
        story.counts.into_iter().for_each(|(event, count)| *total.entry(event).or_default() += count);
    }
    println!("{total:#?}");
    if asked.is_none() {
        let absent: Vec<_> = world::EXPECTED.iter().filter(|event| !total.contains_key(*event)).collect();
        assert!(absent.is_empty(), "the default seeds never came to {absent:?}");
    }
}

#[test]
fn a_crash_at_any_call_loses_nothing_and_the_next_run_finishes() {
    for format in Format::ALL {
        let quiet = |seed| play(seed, Script::CrashAt(u64::MAX));
        let fitting = (0..).filter(|seed| Terms::of(*seed).format == format && Terms::of(*seed).twist.is_none());
        let seed = fitting.take(50).find(|seed| quiet(*seed).deleted_in_first_run > 1).expect("a seed with work to do");
        for call in 1..=quiet(seed).calls_in_first_run {
            let story = play(seed, Script::CrashAt(call));
            story.assert_sound();
            assert_eq!(story.counts.get("fault: crash"), Some(&1), "seed {seed}, call {call}");
        }
    }
}

#[test]
fn a_seed_replays() {
    for seed in 0..12 {
        assert_eq!(play(seed, Script::Random).trace, play(seed, Script::Random).trace, "seed {seed}");
    }
}
