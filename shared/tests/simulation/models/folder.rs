//! A plain folder, dated by its paths or by when its files were written.

use std::collections::BTreeMap;

use super::Model;
use crate::data::{Content, Row, ids_in};
use crate::lake::{Claim, Lake, date, today};
use crate::terms::ROOT;

#[derive(Default)]
pub struct Folder {
    days: BTreeMap<String, Option<i32>>,
}

/// Adds a Parquet file, or writes one again with more rows.
fn write_rows(lake: &mut Lake) -> &'static str {
    let files: Vec<_> =
        lake.below(&format!("{ROOT}/data/")).map(|(uri, own)| (uri.clone(), own.body.clone())).collect();
    let Some((uri, body)) = lake.pick(&files).filter(|_| lake.chance(40)) else {
        let uri = lake.stage_new_rows();
        lake.claim(&uri);
        return "writer: append";
    };
    let rows = ids_in(&body).into_iter().chain([lake.serial()]).map(|id| Row { id, day: None }).collect();
    lake.put(&uri, Content::Rows(rows).parquet(true), Claim::Table);
    "writer: overwrite"
}

impl Model for Folder {
    fn act(&mut self, lake: &mut Lake) -> Option<&'static str> {
        if lake.terms.erases {
            return Some(write_rows(lake));
        }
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
