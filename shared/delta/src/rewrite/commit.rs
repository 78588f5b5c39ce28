//! The commit of a rewrite. It loses to any other that has named one of its inputs, unless a compaction can carry
//! its deletes over.

use lakesweep_core::{Dated, Error, Result};
use lakesweep_engine::sweep::drops::Origin;
use lakesweep_engine::table::Rewritable;
use lakesweep_engine::table::{Finished, Purpose};
use lakesweep_engine::{Approved, Context};
use lakesweep_rows::{LayoutOrigin, Output};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::stats::Indexed;
use super::{CLUSTERING_PROVIDER, DeltaRewrite, ORDER_TAG, shape};
use crate::actions::{Add, Commit, ROW_TRACKING};
use crate::carrier::Carrier;
use crate::commit::{Attempt, Change, Emit};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'=').remove(b'-').remove(b'_').remove(b'.');

impl DeltaRewrite {
    /// The highest row id that has been given out. `None` if new files get no row ids.
    async fn row_watermark(&self, ctx: &Context) -> Result<Option<i64>> {
        let table = &self.table;
        if !table.protocol.has("rowTracking") || table.metadata.is_on("delta.rowTrackingSuspended") {
            return Ok(None);
        }
        Ok(Some(table.domain(ctx, ROW_TRACKING).await?["rowIdHighWaterMark"].as_i64().unwrap_or(-1)))
    }

    fn file_action(&self, output: &Output, model: &Add, data_change: bool) -> Result<Value> {
        let key = self
            .table
            .root
            .relative(&output.uri)
            .ok_or_else(|| Error::Failed(format!("{} is outside the table", output.uri)))?;
        Ok(json!({
            "path": utf8_percent_encode(&key, ESCAPED).to_string(),
            "partitionValues": model.partition_values.clone().unwrap_or_default(),
            "size": output.size,
            "dataChange": data_change,
        }))
    }

    pub(super) async fn replace(
        &self,
        ctx: &Context,
        approved: &Approved,
        work: Finished<'_>,
    ) -> Result<Option<Origin>> {
        let Finished { purpose, replacements, label } = work;
        let undoes = purpose == Purpose::Undo;
        let data_change = undoes || replacements.iter().any(|done| done.deleted_rows > 0);
        let copies = replacements.iter().any(|done| !done.revived);
        let shape = if copies { shape::shape(&self.table.metadata)? } else { Default::default() };
        let columns: Vec<_> = shape.fields[..shape.data_columns].iter().map(|field| field.name()).collect();
        let (indexed, watermark) = (Indexed::of(&self.table.metadata), self.row_watermark(ctx).await?);

        // Each `add` comes with its file if that is new, and with its number of rows if it needs row ids.
        let (mut inputs, mut adds, mut changes) = (Vec::new(), Vec::new(), Vec::new());
        for done in replacements {
            let own = done.inputs.iter().map(|input| self.adds.get(&input.uri)).collect::<Result<Vec<_>>>()?;
            let model = own.first().ok_or_else(|| Error::Failed("a rewrite has no input".into()))?;
            for output in &done.outputs {
                let mut add = self.file_action(output, model, data_change)?;
                add["tags"] = done.layout.as_ref().map(|layout| json!({ORDER_TAG: layout.label})).into();
                let is_clustered = done.layout.as_ref().is_some_and(|own| own.origin == LayoutOrigin::LiquidClustering);
                add["clusteringProvider"] = is_clustered.then_some(CLUSTERING_PROVIDER).into();
                adds.push((add, Some(output), Some(output.rows)));
            }
            adds.extend(
                own.iter()
                    .filter(|_| done.revived)
                    .map(|add| (add.action(true), None, add.rows().filter(|_| add.base_row_id.is_none()))),
            );
            for output in &done.changes {
                changes.push(("cdc", self.file_action(output, model, false)?));
            }
            inputs.extend(own);
        }

        let actions = |attempt: Attempt, emit: Emit| {
            let mut actions: Vec<_> = attempt
                .carrier
                .inputs()
                .filter(|_| !undoes)
                .map(|add| add.removal(data_change, attempt.time_ms))
                .collect();
            let first = watermark.map(|own| own.max(attempt.row_watermark.unwrap_or(own)));
            let mut highest = first;
            for (mut add, output, rows) in adds.iter().cloned() {
                if let Some(output) = output {
                    let vector = attempt.carrier.vector_of(output);
                    add["stats"] = indexed.stats(output, &columns, vector.is_some()).into();
                    add["deletionVector"] = json!(vector);
                }
                add["modificationTime"] = attempt.time_ms.into();
                if let Some((highest, rows)) = highest.as_mut().zip(rows) {
                    (add["baseRowId"], add["defaultRowCommitVersion"]) =
                        ((*highest + 1).into(), attempt.version.into());
                    *highest += rows.cast_signed();
                }
                actions.push(("add", add));
            }
            let configuration = json!({"rowIdHighWaterMark": highest}).to_string();
            let domain = json!({"domain": ROW_TRACKING, "configuration": configuration, "removed": false});
            actions
                .into_iter()
                .chain(changes.iter().cloned())
                .chain((highest != first).then_some(("domainMetadata", domain)))
                .for_each(emit);
        };
        let may_carry = purpose == Purpose::Compaction && self.carries_deletes();
        let carrier = Carrier::new(&self.table, inputs, if undoes { &[] } else { replacements }, may_carry)?;
        let (operation, parameters) = match (undoes, data_change) {
            (true, _) => ("WRITE", json!({"mode": "Append"})),
            (_, true) => ("DELETE", json!({"predicate": "[]"})),
            _ => ("OPTIMIZE", json!({"predicate": "[]"})),
        };
        let conflicts = |commit: &Commit<Add>| {
            let is_recent = |add: &Add| self.dates.first().is_some_and(|dates| dates.judge(add) == Dated::Recent);
            Ok(undoes && !(commit.removes.is_empty() && commit.adds.iter().all(is_recent)))
        };
        let change = Change { operation, parameters, actions: &actions, conflicts: &conflicts, label };
        let version = self.table.commit_rewrite(ctx, approved, change, carrier).await?;
        Ok(version.map(|version| self.table.origin(version)))
    }
}
