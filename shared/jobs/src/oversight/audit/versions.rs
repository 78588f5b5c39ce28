//! The noncurrent versions below a location, a page at a time.

use std::cmp::Reverse;

use jiff::Timestamp;
use lakesweep_core::storage::Object;
use lakesweep_core::{Location, Result};
use lakesweep_engine::Context;
use lakesweep_engine::table::calendar::instant;

/// Visits each with the time at which it was hidden, which is that of the next newer version or delete marker.
pub async fn noncurrent(
    ctx: &Context,
    root: &Location,
    visit: &mut (dyn FnMut(&Object, Timestamp) + Send),
) -> Result<()> {
    let Some(versions) = ctx.storage.versions(root) else { return Ok(()) };
    let (mut after, mut newer) = (None, None::<Object>);
    loop {
        let mut page = versions.list_versions(root, "", after).await?;
        page.versions.sort_by_cached_key(|each| (each.key.clone(), !each.is_latest, Reverse(each.modified_ms)));
        for each in page.versions {
            let (size, modified_ms, class) = (each.size, each.modified_ms, each.class);
            let object = Object { key: each.key, size, modified_ms, link: false, etag: None, class };
            let hidden = newer.filter(|newer| newer.key == object.key).map(|newer| instant(newer.modified_ms));
            if !each.is_latest && !each.is_marker && size > 0 {
                visit(&object, hidden.unwrap_or(ctx.now));
            }
            newer = Some(object);
        }
        after = page.next;
        if after.is_none() {
            return Ok(());
        }
    }
}
