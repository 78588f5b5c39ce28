//! What archiving needs of an Iceberg table.

use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use lakesweep_core::Result;
use lakesweep_core::dating::{Dated, Question};
use lakesweep_engine::context::Context;
use lakesweep_engine::table::{Archivable, SqlType};

use crate::dates::Dates;
use crate::live::PARALLEL_READS;
use crate::manifest::File;
use crate::table::IcebergTable;

#[async_trait(?Send)]
impl Archivable for IcebergTable {
    fn sql_columns(&self) -> Result<Vec<(String, SqlType)>> {
        Ok(SqlType::of_schema(&self.schema()?.json, "timestamptz")?)
    }

    async fn data_files(
        &self,
        ctx: &Context,
        questions: &[Question],
        visit: &mut (dyn for<'a> FnMut(&'a str, Vec<Dated>) + Send),
    ) -> Result<()> {
        let schema = self.schema()?;
        let dates: Arc<Vec<_>> =
            Arc::new(questions.iter().map(|question| Dates::new(&schema, question)).collect::<Result<_, _>>()?);
        let read = |listed| {
            let dates = dates.clone();
            self.entries(ctx, listed, move |_, spec, _, file| {
                Ok((File::from_record(file)?.path, dates.iter().map(|dates| dates.judge(spec, file)).collect()))
            })
        };
        let manifests: Vec<_> = self.manifests(ctx).await?.into_iter().filter(|listed| listed.is_data).collect();
        let mut manifests = stream::iter(manifests).map(read).buffer_unordered(PARALLEL_READS);
        while let Some(files) = manifests.try_next().await? {
            files.into_iter().for_each(|(path, answers)| visit(&path, answers));
        }
        Ok(())
    }
}
