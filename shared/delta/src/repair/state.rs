//! What a lost commit did, as far as the checkpoint or the checksum file of its version shows.

use std::collections::HashMap;

use lakesweep_core::{Error, Location, Result, clock};
use serde::Deserialize;
use serde_json::{Value, json};

use super::log::LogExamination;
use crate::actions::{Add, Identity, Metadata, Protocol, Vector, identity, resolve};
use crate::checkpoint_writer::KINDS;
use crate::table::DeltaTable;

#[derive(Default)]
pub struct State {
    /// Its actions other than `add` and `remove`.
    pub settings: Vec<Value>,
    /// Those two kinds, if the files before it and after it are both known.
    pub files: Option<Vec<Value>>,
    pub in_commit_ms: Option<i64>,
}

/// Takes the actions of a whole version, and keeps those that the version before it lacks.
struct Difference<'a> {
    root: &'a Location,
    before: Option<&'a DeltaTable>,
    unseen: HashMap<Identity, Add>,
    adds: Vec<Value>,
    settings: Vec<Value>,
}

impl Difference<'_> {
    fn take(&mut self, kind: &str, mut action: Value) -> Result<()> {
        let Some(fields) = action.as_object_mut() else { return Ok(()) };
        fields.retain(|name, value| !value.is_null() && !name.ends_with("_parsed"));
        let is_known = match kind {
            "remove" => true,
            "metaData" => {
                self.before.is_some_and(|table| Metadata::deserialize(&action).is_ok_and(|own| own == table.metadata))
            }
            "protocol" => {
                self.before.is_some_and(|table| Protocol::deserialize(&action).is_ok_and(|own| own == table.protocol))
            }
            "add" => {
                let vector = Option::<Vector>::deserialize(&action["deletionVector"])
                    .map_err(|error| Error::unreadable("a deletion vector", error))?;
                let uri = resolve(&self.root.to_string(), action["path"].as_str().unwrap_or_default())?;
                action["dataChange"] = true.into();
                self.unseen.remove(&identity(self.root, &uri, vector.as_ref())).is_some()
            }
            _ => false,
        };
        if !is_known {
            if kind == "add" { &mut self.adds } else { &mut self.settings }.push(json!({kind: action}));
        }
        Ok(())
    }

    /// Spark lists a small table's files there. Answers whether it has, and they add up.
    fn take_checksum(&mut self, mut checksum: Value) -> Result<bool> {
        let mut many = |name: &str| {
            if let Some(Value::Array(all)) = checksum.get_mut(name).map(Value::take) { Some(all) } else { None }
        };
        let (files, writers, domains) = (many("allFiles"), many("setTransactions"), many("domainMetadata"));
        let is_whole = files.as_ref().is_some_and(|files| {
            let bytes: Option<i64> = files.iter().map(|file| file["size"].as_i64()).sum();
            checksum["numFiles"] == files.len() && checksum["tableSizeBytes"].as_i64() == bytes
        });
        let (protocol, metadata) = (Some(vec![checksum["protocol"].clone()]), Some(vec![checksum["metadata"].clone()]));
        // A writer's mark without its rows would keep it from sending them again.
        let all = [
            ("protocol", protocol),
            ("metaData", metadata),
            ("domainMetadata", domains),
            ("txn", writers.filter(|_| is_whole)),
            ("add", files),
        ];
        for (kind, actions) in all {
            actions.into_iter().flatten().try_for_each(|action| self.take(kind, action))?;
        }
        Ok(is_whole)
    }
}

impl State {
    pub async fn after(log: &LogExamination<'_>, version: i64, before: Option<&DeltaTable>) -> Result<Self> {
        let (ctx, mut unseen) = (&log.exam.view, HashMap::new());
        if let Some(table) = before {
            let mut visit = |add: Add, id| {
                unseen.insert(id, add.without_bounds());
                Ok(())
            };
            table.for_each_live(ctx, &[], true, &mut visit).await?;
        }
        let mut difference = Difference { root: log.root, before, unseen, adds: Vec::new(), settings: Vec::new() };
        let checksum = ctx.storage.get(&log.folder.join(&format!("{version:020}.crc")), None).await?;
        let checksum: Value = checksum.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();
        let in_commit_ms = checksum["inCommitTimestampOpt"].as_i64();
        let table = if log.whole.contains(&version) { log.table_at(version).await? } else { None };
        let knows_files = if let Some(table) = table {
            let mut visit = |mut row: Value| KINDS.iter().try_for_each(|kind| difference.take(kind, row[kind].take()));
            table.for_each_stored(ctx, &mut visit).await?;
            true
        } else {
            difference.take_checksum(checksum)?
        };
        let removal = |add: Add| {
            let (kind, mut action) = add.removal(true, clock::now().as_millisecond());
            action.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
            json!({kind: action})
        };
        let files = difference.unseen.into_values().map(removal).chain(difference.adds);
        let files = (knows_files && (before.is_some() || version == 0)).then(|| files.collect());
        Ok(Self { settings: difference.settings, files, in_commit_ms })
    }
}
