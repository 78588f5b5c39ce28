//! A table in another bucket that no rule names, and that refers to files in the swept table's location: an Iceberg
//! table that imported them, a shallow clone, or a Hive table with a partition there.

use std::collections::BTreeSet;

use lakesweep_shared::catalog::{FileIndex, Kind, Partition, Table};
use lakesweep_shared::storage::Location;
use serde_json::json;

use super::{delta, iceberg};
use crate::data::Content;
use crate::lake::{Claim, Lake, now_ms};
use crate::terms::{Format, GUEST_ROOT, ROOT};

#[derive(Default)]
pub struct Guest {
    /// The files, or for Hive the folders with their closing slash, in the order they were taken on.
    borrowed: Vec<String>,
    /// Those of guests that have been dropped, too.
    ever_borrowed: BTreeSet<String>,
    pub pointer: String,
}

fn covers(borrowed: &str, uri: &str) -> bool {
    borrowed == uri || (borrowed.ends_with('/') && uri.starts_with(borrowed) && !uri.contains("/_delta_log/"))
}

impl Guest {
    pub fn exists(&self) -> bool {
        !self.borrowed.is_empty()
    }

    pub fn needs(&self, uri: &str) -> bool {
        self.borrowed.iter().any(|borrowed| covers(borrowed, uri))
    }

    pub fn once_needed(&self, uri: &str) -> bool {
        self.ever_borrowed.iter().any(|borrowed| covers(borrowed, uri))
    }

    pub fn partitions(&self) -> Vec<Partition> {
        let partition = |(index, folder): (usize, &String)| Partition {
            values: vec![index.to_string()],
            location: Some(folder.clone()),
        };
        self.borrowed.iter().enumerate().map(partition).collect()
    }

    pub fn in_catalog(&self, format: Option<Format>) -> Option<Table> {
        let (kind, file_index) = match format.filter(|_| self.exists())? {
            Format::Iceberg => (Kind::Iceberg, Some(FileIndex::Metadata(self.pointer.clone()))),
            Format::Delta => (Kind::Delta, None),
            Format::Hive | Format::Folder => (Kind::Hive, Some(FileIndex::Partitions)),
        };
        let locations = Vec::from_iter(Location::parse(GUEST_ROOT));
        Some(Table { locations, file_index, ..Table::in_catalog("db", "guest", kind) })
    }
}

/// The guest takes on one more data file, or its folder. It is created if need be.
pub fn borrow(lake: &mut Lake) -> Option<&'static str> {
    let (format, prefix) = (lake.terms.guest?, format!("{ROOT}/"));
    let is_data = |uri: &str| match lake.contents.get(uri) {
        Some(content) => matches!(content, Content::Rows(_)),
        None => matches!(lake.terms.format, Format::Hive | Format::Folder),
    };
    let files = lake.below(&prefix).filter(|(uri, file)| file.claim == Claim::Table && is_data(uri));
    let files: Vec<_> = files.map(|(uri, _)| uri.clone()).filter(|uri| !lake.guest.needs(uri)).collect();
    let mut borrowed = lake.pick(&files)?;
    let (version, size) = (lake.guest.borrowed.len(), lake.objects[&borrowed].body.len());
    match format {
        Format::Iceberg => {
            let files = [&lake.guest.borrowed[..], std::slice::from_ref(&borrowed)].concat();
            lake.guest.pointer = iceberg::write_guest(lake, &files);
        }
        Format::Delta => {
            let add = json!({"add": {
                "path": borrowed, "size": size, "modificationTime": now_ms(), "partitionValues": {}, "dataChange": true,
            }});
            delta::write_guest(lake, version, add);
        }
        Format::Hive | Format::Folder => borrowed.truncate(borrowed.rfind('/')? + 1),
    }
    lake.guest.ever_borrowed.insert(borrowed.clone());
    lake.guest.borrowed.push(borrowed);
    Some("guest: borrow")
}

pub fn drop_table(lake: &mut Lake) -> Option<&'static str> {
    std::mem::take(&mut lake.guest.borrowed).first()?;
    lake.objects.retain(|uri, _| !uri.starts_with(GUEST_ROOT));
    Some("guest: dropped")
}
