//! Whether the rows that a drop took from an Iceberg or Delta table are still the right ones to have.

use std::collections::HashSet;
use std::sync::Arc;

use lakesweep_core::{Dated, Question, Result};
use lakesweep_engine::Context;
use lakesweep_engine::sweep::drops::Dropped;
use lakesweep_engine::table::{Rewound, Rewritable, Since};
use lakesweep_rows::Input;

use super::clashes::{Changes, Comparison, Keys, or_doubt};

/// What an undo knows of a table.
pub struct Evidence<'a> {
    pub record: &'a Dropped,
    /// The inputs have been asked it.
    pub question: Option<&'a Question>,
    pub live: &'a [Arc<Input>],
    pub rewound: &'a Rewound,
    pub returning: &'a [Arc<Input>],
}

/// Equal for a file that shows the same rows.
fn state(input: &Input) -> (&str, u128) {
    (&input.uri, input.masks.digest())
}

impl Evidence<'_> {
    fn keys(&self) -> Keys {
        if !self.rewound.key_ids.is_empty() {
            Keys::Declared(self.rewound.key_ids.clone())
        } else if self.rewound.since == Since::Appended && self.question.is_some() {
            Keys::None
        } else {
            Keys::Guessed
        }
    }

    fn changes(&self, keys: &Keys) -> Changes {
        let then: HashSet<_> = self.rewound.inputs.iter().map(state).collect();
        let now: HashSet<_> = self.live.iter().map(|input| state(input)).collect();
        let dropped: HashSet<_> = self.record.files.iter().chain(&self.rewound.found).collect();
        // Where only dates are compared, a file of recent rows has nothing to say.
        let matters = |input: &Input| !matches!(keys, Keys::None) || input.answers.first() != Some(&Dated::Recent);
        let left =
            self.rewound.inputs.iter().filter(|input| !now.contains(&state(input)) && !dropped.contains(&input.uri));
        let (stayed, arrived) =
            self.live.iter().filter(|input| matters(input)).cloned().partition(|input| then.contains(&state(input)));
        let known: HashSet<_> = self.rewound.inputs.iter().map(|input| &input.uri).collect();
        let has_lost_rows = |input: &&Input| !known.contains(&input.uri) && !now.contains(&state(input));
        let could_be_aged = |input: &&Input| input.answers.first() != Some(&Dated::Recent);
        let passed = self.rewound.added.iter().filter(could_be_aged).filter(has_lost_rows);
        Changes {
            passed: passed.cloned().map(Arc::new).collect(),
            returning: self.returning.to_vec(),
            only_aged_rows: self.record.rows.is_some(),
            left: left.filter(|input| matters(input)).cloned().map(Arc::new).collect(),
            arrived,
            stayed,
        }
    }

    /// What speaks against the undo, if anything does.
    pub async fn find_doubt(&self, ctx: &Context, table: &dyn Rewritable) -> Result<Option<String>> {
        match self.rewound.since {
            Since::Replaced => {
                let doubt = "all of the table's rows have been deleted or overwritten since, so the dropped ones may be duplicates or no longer wanted";
                return Ok(Some(doubt.into()));
            }
            Since::Unknown => {
                let doubt = "the history since the drop has expired, so it is unknown whether the rows have been deleted or have come back as duplicates";
                return Ok(Some(doubt.into()));
            }
            Since::Appended | Since::Edited => {}
        }
        let keys = self.keys();
        let changes = self.changes(&keys);
        if changes.arrived.is_empty() && self.rewound.since == Since::Appended {
            return Ok(None);
        }
        let compare = async {
            let shape = Arc::new(table.shape()?);
            let aged = self.question.map(|question| table.aged_rows(&shape, question)).transpose()?;
            Comparison::of_table(ctx.storage.clone(), shape, aged, &keys).find_doubt(changes).await
        };
        or_doubt(compare.await)
    }
}
