//! What the demo lake holds.

use std::path::{Path, PathBuf};

use jiff::Timestamp;

use crate::sample::iceberg_table::IcebergTable;
use crate::sample::rows::{self, Day};
use crate::sample::{Built, delta_table, sqlite};

fn iceberg_table(folder: &Path) -> Built<IcebergTable> {
    IcebergTable::create(folder, format!("file://{}", folder.display()))
}

/// Answers with the newest manifest list of `analytics.users`.
pub async fn build(folder: &Path, now: Timestamp) -> Built<PathBuf> {
    std::fs::create_dir_all(folder)?;
    let catalog = sqlite::Catalog::create(&folder.join("catalog.db"))?;
    let ago = |days| Day::before(now, days);

    // Each night's job also restates the two days before, and two jobs have crashed.
    let mut events = iceberg_table(&folder.join("analytics/events"))?;
    for night in (1..=30).rev() {
        events.overwrite(&[ago(night), ago(night + 1), ago(night + 2)], ago(night)).await?;
        if night == 20 {
            events.tag("month-end")?;
        }
    }
    events.write_file(ago(12), ago(12))?;
    events.write_file(ago(1), ago(1))?;
    catalog.register("analytics", "events", &events.finish()?)?;

    let mut payments = iceberg_table(&folder.join("finance/payments"))?;
    for night in (20..=25).rev() {
        payments.overwrite(&[ago(25)], ago(night)).await?;
    }
    catalog.register("finance", "payments", &payments.finish()?)?;

    let mut users = iceberg_table(&folder.join("analytics/users"))?;
    users.overwrite(&[ago(2)], ago(2)).await?;
    users.overwrite(&[ago(1)], ago(1)).await?;
    let list =
        users.manifest_list().and_then(|uri| uri.strip_prefix("file://")).ok_or("a table has no snapshot")?.into();
    catalog.register("analytics", "users", &users.finish()?)?;

    delta_table::create(&folder.join("clicks"), (1..=40).map(ago)).await?;
    rows::write(&folder.join("clicks/part-of-a-failed-job.parquet"), ago(9), ago(9))?;

    for day in (0..7).map(ago) {
        rows::write(&folder.join(day.format("landing/%Y/%m/%d/batch.parquet")), day, day)?;
    }
    Ok(list)
}
