//! What archiving needs of an Iceberg table.

use std::sync::Arc;

use async_trait::async_trait;
use futures::TryStreamExt;
use lakesweep_core::{Question, Result};
use lakesweep_engine::Context;
use lakesweep_engine::table::{Answers, Archivable, SqlType};

use crate::avro::Datum;
use crate::change::Listed;
use crate::dates::Dates;
use crate::manifest::File;
use crate::metadata::Spec;
use crate::table::IcebergTable;

#[async_trait(?Send)]
impl Archivable for IcebergTable {
    fn sql_columns(&self) -> Result<Vec<(String, SqlType)>> {
        Ok(SqlType::of_schema(&self.schema()?.json, "timestamptz")?)
    }

    async fn data_files(&self, ctx: &Context, questions: &[Question], visit: Answers<'_>) -> Result<()> {
        let schema = self.schema()?;
        let dates: Arc<Vec<_>> =
            Arc::new(questions.iter().map(|question| Dates::new(&schema, question)).collect::<Result<_, _>>()?);
        let manifests = self.manifests(ctx).await?.into_iter().filter(|listed| listed.is_data).collect();
        let mut reads = self.walk(ctx, manifests, move |_: &Listed, spec: &Spec, _: Datum, file: Datum| {
            Ok((File::from_record(file)?.path, dates.iter().map(|dates| dates.judge(spec, file)).collect()))
        });
        while let Some((_, files)) = reads.try_next().await? {
            files.into_iter().try_for_each(|(path, answers)| visit(&path, answers))?;
        }
        Ok(())
    }
}
