//! The live data files of any format, as the listing shows them, each with its answers to some questions of date.

use std::collections::HashMap;

use lakesweep_core::dating::Basis;
use lakesweep_core::room::FileList;
use lakesweep_core::storage::{Object, Page, Part, Tiers};
use lakesweep_core::{Dated, Deadline, Error, Location, Question, Refusal, Result, Table};
use lakesweep_engine::folder::{PartitionDates, projected_layout};
use lakesweep_engine::keys::{is_hidden, is_table_metadata};
use lakesweep_engine::sweep::guard::{self, Proposal};
use lakesweep_engine::table::SqlType;
use lakesweep_engine::{Approved, Context};
use xxhash_rust::xxh3::xxh3_128;

use crate::opened::Opened;

/// How a listed object is known to be data, and how its questions about columns are answered.
enum Known {
    /// By the hash of its key. At 128 bits, no metadata file will be taken for a data file.
    Files(HashMap<u128, Vec<Dated>>),
    /// By the folder of its partition.
    Folders(HashMap<String, Vec<Dated>>),
    Everything,
}

/// An object that is no live data file has no answers.
type Visit<'a> = &'a mut (dyn FnMut(Object, Option<&[Dated]>) + Send);

/// A live data file, or a Hive partition, outside the table's location.
pub struct Elsewhere {
    pub uri: String,
    /// To the questions that go by columns.
    pub answers: Vec<Dated>,
}

struct Matcher<'a> {
    root: &'a Location,
    known: Known,
    questions: &'a [Question],
    visit: Visit<'a>,
}

impl Matcher<'_> {
    fn visit(&mut self, page: Page) -> Result<()> {
        for object in page.objects {
            let key = &object.key;
            let by_column = match &self.known {
                Known::Files(files) => files.get(&xxh3_128(key.as_bytes())).map(Vec::as_slice),
                _ if is_table_metadata(key) => {
                    return Err(Refusal::ForeignTable(self.root.join(key)).into());
                }
                _ if is_hidden(key) => None,
                Known::Folders(folders) => {
                    key.rmatch_indices('/').find_map(|(end, _)| folders.get(&key[..=end])).map(Vec::as_slice)
                }
                Known::Everything => Some(&[][..]),
            };
            let Some(by_column) = by_column else {
                (self.visit)(object, None);
                continue;
            };
            let mut by_column = by_column.iter().map(|dated| dated.trusting_bounds());
            let answer = |question: &Question| {
                question.of_object(&object).or_else(|| by_column.next()).unwrap_or(Dated::Unknown)
            };
            let answers: Vec<_> = self.questions.iter().map(answer).collect();
            (self.visit)(object, Some(&answers));
        }
        Ok(())
    }
}

impl Opened {
    pub fn tiers<'a>(&self, ctx: &'a Context) -> Result<&'a dyn Tiers> {
        let tiers = ctx.storage.tiers().filter(|_| !self.root().is_local());
        Ok(tiers.ok_or_else(|| Refusal::Forbidden("it is on local disk, and only S3 has storage classes".into()))?)
    }

    pub async fn review_archiving(&self, ctx: &Context, table: &Table) -> Result<Option<Approved>> {
        let approved = guard::review(ctx, &Proposal::new(table, self.root()))?;
        if self.versioned().is_none() {
            guard::check_not_in_table(ctx, self.root()).await?;
            ctx.sharing.check_no_writer(ctx, &table.name, self.root()).await?;
        }
        Ok(approved)
    }

    /// The name and type of each column.
    pub fn sql_columns(&self) -> Result<Vec<(String, SqlType)>> {
        Ok(match self {
            Self::Versioned(table) => table.sql_columns()?,
            Self::Hive(table) => {
                let column =
                    |(name, kind): &(String, String)| Ok::<_, Refusal>((name.clone(), SqlType::of_hive(kind)?));
                table.columns.iter().chain(&table.keys).map(column).collect::<Result<_, _>>()?
            }
            Self::Folder(_) | Self::Dropped(_) => return Err(Error::Failed("a folder has no columns".into())),
        })
    }

    /// Visits the objects in `parts` of the table's location, which hold what is left at the deadline. Answers with what
    /// of the table lies elsewhere.
    pub async fn data_files(
        &self,
        ctx: &Context,
        table: &Table,
        questions: &[Question],
        (parts, deadline): (&mut Vec<Part>, Deadline),
        visit: Visit<'_>,
    ) -> Result<Vec<Elsewhere>> {
        let (root, mut questions) = (self.root(), questions.to_vec());
        if let Self::Hive(hive) = self {
            for question in questions.iter_mut().filter(|question| question.is_by_column()) {
                question.basis = projected_layout(hive, question)?.map_or(question.basis.clone(), Basis::Path);
            }
        }
        let by_column: Vec<_> = questions.iter().filter(|question| question.is_by_column()).cloned().collect();
        let (mut files, mut outside) = (HashMap::new(), Vec::new());
        let mut note = |uri: &str, answers| {
            match root.relative(uri) {
                Some(key) => drop(files.insert(xxh3_128(key.as_bytes()), answers)),
                None => outside.push(Elsewhere { uri: uri.to_owned(), answers }),
            }
            Ok(FileList::Facts.check(files.len() + outside.len())?)
        };
        let known = match self {
            Self::Versioned(table) => {
                table.data_files(ctx, &by_column, &mut note).await.map(|()| Known::Files(files))?
            }
            _ if by_column.is_empty() => Known::Everything,
            Self::Hive(hive) => {
                let dates = by_column
                    .iter()
                    .map(|question| PartitionDates::new(hive, question))
                    .collect::<Result<Vec<_>, _>>()?;
                let partitions = ctx.catalog()?.partitions(table.entry()?).await?;
                let mut folders = HashMap::new();
                for partition in &partitions {
                    let answers = dates.iter().map(|dates| dates.judge(partition));
                    let Some(folder) = partition.folder_in(root) else {
                        outside.push(Elsewhere {
                            uri: partition.location.clone().unwrap_or_default(),
                            answers: answers.collect(),
                        });
                        continue;
                    };
                    // A folder that two partitions share is only as old as the younger.
                    let known: &mut Vec<Dated> = folders.entry(folder).or_insert_with(|| answers.clone().collect());
                    known
                        .iter_mut()
                        .zip(answers)
                        .filter(|(known, new)| **known != *new)
                        .for_each(|(known, _)| *known = Dated::Straddles);
                }
                Known::Folders(folders)
            }
            Self::Folder(_) | Self::Dropped(_) => {
                return Err(Refusal::Undatable(
                    "it is a plain folder, which has no columns; use `layout`, or neither".into(),
                )
                .into());
            }
        };
        let mut matcher = Matcher { root, known, questions: &questions, visit };
        ctx.storage.walk(root, parts, deadline, &mut |page| matcher.visit(page)).await.map(|_| outside)
    }
}
