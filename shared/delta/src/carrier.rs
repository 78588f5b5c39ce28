//! Follows the inputs of a rewrite through other writers' commits, and takes their new deletes along to its outputs.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use lakesweep_core::{Result, clock, locate};
use lakesweep_engine::Context;
use lakesweep_rows::{Deleted, Input, Loaded, Mask, Output, Replacement, follow, framed};
use roaring::RoaringTreemap;

use crate::actions::{Add, Commit, Identity, Vector};
use crate::table::DeltaTable;

/// The first byte of a file of deletion vectors.
const FILE_VERSION: u8 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Sound,
    Conflict,
}

#[derive(Default)]
pub struct Carrier<'a> {
    /// As the table has them now, by their path.
    inputs: IndexMap<Identity, Add>,
    replacements: &'a [Replacement],
    /// If not, a new vector on an input is a conflict.
    may_carry: bool,
    /// By an input's URI: the vector that has been carried, and the rows that it added to those hidden when we read it.
    carried: HashMap<&'a str, Vec<Arc<Mask>>>,
    late: Deleted,
    /// By an output's URI.
    vectors: HashMap<&'a str, Vector>,
}

impl<'a> Carrier<'a> {
    pub fn new(table: &DeltaTable, inputs: Vec<Add>, replacements: &'a [Replacement], may_carry: bool) -> Result<Self> {
        let known = |add: Add| Ok((table.identity(&add.path, None)?, add));
        Ok(Self {
            inputs: inputs.into_iter().map(known).collect::<Result<_>>()?,
            replacements,
            may_carry,
            ..Self::default()
        })
    }

    pub fn inputs(&self) -> impl Iterator<Item = &Add> {
        self.inputs.values()
    }

    pub fn vector_of(&self, output: &Output) -> Option<&Vector> {
        self.vectors.get(output.uri.as_str())
    }

    /// All that a writer may do to an input is to remove it, and add it again in the same commit with another vector.
    pub fn observe(&mut self, table: &DeltaTable, commit: &Commit<Add>) -> Result<Standing> {
        let mut removed = HashMap::new();
        for file in &commit.removes {
            let path = table.identity(&file.path, None)?;
            let Some(input) = self.inputs.get(&path) else { continue };
            let was = table.identity(&input.path, input.deletion_vector.as_ref())?;
            if table.identity(&file.path, file.deletion_vector.as_deref())? != was {
                return Ok(Standing::Conflict);
            }
            removed.insert(path, was);
        }
        for add in &commit.adds {
            let path = table.identity(&add.path, None)?;
            let Some(input) = self.inputs.get_mut(&path) else { continue };
            let is = table.identity(&add.path, add.deletion_vector.as_ref())?;
            let rows = |add: &Add| (add.size, add.base_row_id, add.default_row_commit_version);
            if removed.remove(&path).is_none_or(|was| was == is) || rows(add) != rows(input) {
                return Ok(Standing::Conflict);
            }
            *input = add.clone().without_bounds();
        }
        Ok(if removed.is_empty() { Standing::Sound } else { Standing::Conflict })
    }

    /// Writes a vector for each output that has a row which a writer has deleted from an input.
    pub async fn carry(&mut self, ctx: &Context, table: &DeltaTable) -> Result<Standing> {
        for done in self.replacements {
            let mut has_changed = false;
            for input in &done.inputs {
                let masks = self.masks_of(table, input)?;
                if masks == *self.carried.get(input.uri.as_str()).unwrap_or(&input.masks.listed) {
                    continue;
                }
                let late = Loaded::default().hidden_since(&ctx.storage, input, &masks).await?;
                let Some(late) = late.filter(|_| self.may_carry) else { return Ok(Standing::Conflict) };
                self.late.insert(input.uri.clone(), late);
                self.carried.insert(&input.uri, masks);
                has_changed = true;
            }
            if !has_changed {
                continue;
            }
            let Some(followed) = follow(done, &self.late)? else { return Ok(Standing::Conflict) };
            self.vectors.retain(|uri, _| done.outputs.iter().all(|output| output.uri != *uri));
            for (output, rows) in followed {
                self.vectors.insert(&output.uri, write_vector(ctx, table, output, &rows).await?);
            }
        }
        Ok(Standing::Sound)
    }

    fn masks_of(&self, table: &DeltaTable, input: &Input) -> Result<Vec<Arc<Mask>>> {
        let add = self.inputs.get(&crate::actions::identity(&table.root, &input.uri, None));
        let vector = add.and_then(|add| add.deletion_vector.as_ref());
        vector.iter().map(|vector| vector.mask(&table.root.to_string()).map(Arc::new)).collect()
    }
}

/// Its file is protected as the data file is.
async fn write_vector(ctx: &Context, table: &DeltaTable, output: &Output, rows: &RoaringTreemap) -> Result<Vector> {
    let (name, framed) = (clock::new_id(), framed(rows)?);
    let protection = ctx.storage.protection(&locate(&output.uri)?).await?.in_standard();
    let body = [&[FILE_VERSION], framed.as_slice()].concat();
    let file = table.root.join(&format!("deletion_vector_{name}.bin"));
    ctx.storage.put_protected(&file, body.into(), true, &protection).await?;
    Ok(Vector::alone_in(name, framed.len(), rows.len()))
}
