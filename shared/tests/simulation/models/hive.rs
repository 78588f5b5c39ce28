//! A Hive table. A partition's value dates its files, and its folder may have any name.

use std::collections::BTreeMap;

use lakesweep_shared::catalog::Partition;

use super::Model;
use crate::lake::{Claim, Lake, date};
use crate::terms::ROOT;

#[derive(Default)]
pub struct Hive {
    partitions: BTreeMap<Option<i32>, Partition>,
    /// The files that partitions hold or held, with their dates.
    files: Vec<(String, Option<i32>)>,
}

fn folder(partition: &Partition) -> String {
    format!("{}/", partition.location.as_deref().unwrap_or_default())
}

impl Model for Hive {
    fn act(&mut self, lake: &mut Lake) -> Option<&'static str> {
        let moves = lake.chance(25);
        let day = if moves { *lake.rng.choice(self.partitions.keys())? } else { lake.some_day() };
        if moves || !self.partitions.contains_key(&day) {
            let value = day.map_or("__HIVE_DEFAULT_PARTITION__".into(), date);
            let location = Some(format!("{ROOT}/p{}", lake.serial()));
            self.partitions.insert(day, Partition { values: vec![value], location });
            lake.partitions = self.partitions.values().cloned().collect();
        }
        for _ in 0..lake.rng.usize(1..3) {
            let uri = format!("{}f{}", folder(&self.partitions[&day]), lake.serial());
            lake.put(&uri, "rows", Claim::Table);
            self.files.push((uri, day));
        }
        Some(if moves { "writer: move a partition" } else { "writer: append" })
    }

    fn check(&mut self, lake: &mut Lake) -> Result<(), String> {
        for (day, dropped) in self.partitions.extract_if(.., |_, own| !lake.partitions.contains(own)) {
            if !lake.is_aged(day) {
                return Err(format!("the partition {dropped} was dropped, and is not aged"));
            }
            // Glue has no conditional drop, so a write in the last moment before one cannot be noticed.
            let prefix = folder(&dropped);
            if let Some((uri, _)) = lake.below(&prefix).find(|(_, file)| Some(file.modified_ms) < lake.sealed_ms) {
                return Err(format!("the partition {dropped} was dropped while it held {uri}"));
            }
        }
        self.files.iter().filter(|(_, day)| !lake.is_aged(*day)).try_for_each(|(uri, _)| lake.read(uri).map(drop))
    }

    fn overdue(&self, lake: &Lake, _: bool) -> Option<String> {
        let is_lent = |own| lake.below(&folder(own)).any(|(uri, _)| lake.guest.needs(uri));
        self.partitions
            .iter()
            .find(|(day, own)| lake.is_aged(**day) && !is_lent(own))
            .map(|(_, own)| format!("the partition {own}"))
    }
}
