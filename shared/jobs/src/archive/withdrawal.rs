//! Takes our tags back from the files that the lifecycle rules have not moved yet.

use async_trait::async_trait;
use lakesweep_core::Result;
use lakesweep_core::catalog::Table;
use lakesweep_core::clock::{Deadline, Step};
use lakesweep_core::policy::Class;
use lakesweep_core::report::TableReport;
use lakesweep_core::storage::{Page, Part, Visitor};
use lakesweep_engine::context::Context;
use lakesweep_engine::sweep::guard::{self, Proposal};

use super::ledger::{Ledger, UNCERTAIN, object_id};
use super::tagging::{Retag, Retagging};

struct Unmoved<'a> {
    saved: &'a Ledger,
    retagging: Retagging,
}

#[async_trait]
impl Visitor for Unmoved<'_> {
    async fn visit(&mut self, page: Page) -> Result<()> {
        for object in page.objects {
            let (id, class) = (object_id(&object), object.class.unwrap_or(Class::Standard));
            // A tag that has done its work is forgotten, so that the ledger ends up empty.
            if let Some(tagged) = self.saved.get(id).filter(|tagged| *tagged > class || *tagged == UNCERTAIN) {
                self.retagging.ledger.set(id, Some(tagged));
                self.retagging.add(Retag { key: object.key, id, class: None });
            }
        }
        Ok(())
    }
}

/// The table is not opened: a broken one must lose its tags too.
pub async fn run(ctx: &Context, table: &Table, report: &mut TableReport, deadline: Deadline) -> Result<Step> {
    for root in &table.locations {
        let saved = Ledger::load(&ctx.state, root).await?;
        if saved.is_empty() {
            continue;
        }
        let approved = guard::review(ctx, &Proposal { deletes: false, ..Proposal::new(table, root) })?;
        let mut unmoved = Unmoved { saved: &saved, retagging: Retagging::default() };
        let _ = ctx.storage.walk(root, &mut vec![Part::default()], Deadline::NEVER, &mut unmoved).await?;
        if unmoved.retagging.apply(ctx, (table, approved.as_ref()), &saved, report, deadline).await? == Step::Continue {
            return Ok(Step::Continue);
        }
    }
    Ok(Step::Done(()))
}
