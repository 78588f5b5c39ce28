//! A plain folder, dated by its paths or by when its files were written.

use std::collections::BTreeMap;

use super::Model;
use crate::lake::{Claim, Lake, date, today};
use crate::terms::ROOT;

#[derive(Default)]
pub struct Folder {
    days: BTreeMap<String, Option<i32>>,
}

impl Model for Folder {
    fn act(&mut self, lake: &mut Lake) -> Option<&'static str> {
        let by_path = lake.terms.partitioned;
        if !by_path && lake.chance(50) {
            let uri = lake.rng.choice(self.days.keys())?.clone();
            lake.put(&uri, "written again", Claim::Table);
            self.days.insert(uri, Some(today()));
            return Some("writer: overwrite");
        }
        let day = lake.some_day();
        for _ in 0..lake.rng.usize(1..4) {
            let uri = format!("{ROOT}/day={}/f{}", day.map_or("unknown".into(), date), lake.serial());
            lake.put(&uri, "rows", Claim::Table);
            self.days.insert(uri, if by_path { day } else { Some(today()) });
        }
        Some("writer: append")
    }

    fn check(&mut self, lake: &mut Lake) -> Result<(), String> {
        self.days.iter().filter(|(_, day)| !lake.is_aged(**day)).try_for_each(|(uri, _)| lake.read(uri).map(drop))
    }

    fn overdue(&self, lake: &Lake, _: bool) -> Option<String> {
        let is_due = |uri: &str, day| lake.is_aged(day) && lake.has(uri) && !lake.guest.needs(uri);
        self.days.iter().find(|(uri, day)| is_due(uri, **day)).map(|(uri, _)| uri.clone())
    }
}
