//! Takes our tags back from the files that the lifecycle rules have not moved yet.

use lakesweep_core::policy::Class;
use lakesweep_core::storage::Object;
use lakesweep_core::{Deadline, Result, Step, Table, TableReport};
use lakesweep_engine::Context;
use lakesweep_engine::sweep::guard::{self, Proposal};

use super::ledger::{Ledger, UNCERTAIN, object_id};
use super::tagging::{Retag, Retagging};

/// The table is not opened: a broken one must lose its tags too.
pub async fn run(ctx: &Context, table: &Table, report: &mut TableReport, deadline: Deadline) -> Result<Step> {
    for root in &table.locations {
        let saved = Ledger::load(&ctx.state, root).await?;
        if saved.is_empty() {
            continue;
        }
        let approved = guard::review(ctx, &Proposal { deletes: false, ..Proposal::new(table, root) })?;
        let mut unmoved = Retagging::default();
        let mut visit = |object: Object| {
            let (id, class) = (object_id(&object), object.class.unwrap_or(Class::Standard));
            // A tag that has done its work is forgotten, so that the ledger ends up empty.
            if let Some(tagged) = saved.get(id).filter(|tagged| *tagged > class || *tagged == UNCERTAIN) {
                unmoved.ledger.set(id, Some(tagged));
                unmoved.add(Retag { key: object.key, id, class: None });
            }
        };
        ctx.storage.walk_all(root, |page| page.objects.into_iter().for_each(&mut visit)).await?;
        if unmoved.apply(ctx, (table, approved.as_ref()), &saved, report, deadline).await? == Step::Continue {
            return Ok(Step::Continue);
        }
    }
    Ok(Step::Done(()))
}
