//! What a table format must offer archiving.

use std::collections::{BTreeMap, HashSet};

use async_trait::async_trait;
use lakesweep_core::{Dated, Question, Result};

use super::sql_type::SqlType;
use crate::{Approved, Context};

/// Is told of a file's URI, and of its answers.
pub type Answers<'a> = &'a mut (dyn FnMut(&str, Vec<Dated>) -> Result<()> + Send);

#[async_trait(?Send)]
pub trait Archivable {
    /// The name and type of each column, for a view.
    fn sql_columns(&self) -> Result<Vec<(String, SqlType)>>;

    /// Visits each live data file with its answers to `questions`, which all go by columns.
    async fn data_files(&self, ctx: &Context, questions: &[Question], visit: Answers<'_>) -> Result<()>;

    /// `None` unless the format's readers know of archived files.
    fn archival(&self) -> Option<&dyn Archival> {
        None
    }
}

/// A table whose readers can be told from which age on its files are offline.
#[async_trait(?Send)]
pub trait Archival {
    /// The property that says so, with its value. `None` if the table has it.
    fn missing_property(&self, days: i64) -> Option<(&'static str, String)>;

    async fn set_property(&self, ctx: &Context, approved: &Approved, key: &str, value: &str) -> Result<()>;

    /// How many of the files at `keys` each operation wrote, as far as the commits since `since_ms` tell.
    async fn writers_of(&self, ctx: &Context, keys: HashSet<String>, since_ms: i64) -> Result<BTreeMap<String, u64>>;
}
