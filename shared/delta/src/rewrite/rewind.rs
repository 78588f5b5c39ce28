//! The way back from the latest version to a commit of ours.

use std::collections::BTreeMap;

use futures::{Stream, StreamExt, TryStreamExt, stream};
use lakesweep_core::{Error, Refusal, Result};
use lakesweep_engine::Context;
use lakesweep_engine::sweep::drops::{LABEL, Origin, RUN};
use lakesweep_engine::table::{Rewound, Search, Since};
use lakesweep_rows::Input;
use serde::Deserialize;
use serde_json::Value;

use super::{DeltaRewrite, fit};
use crate::actions::{Add, Metadata};
use crate::log::commit_key;

const PARALLEL_READS: usize = 16;

/// A commit, with all that its `remove` actions say of their files.
#[derive(Default)]
struct Commit {
    version: i64,
    info: Value,
    adds: Vec<Add>,
    removes: Vec<Add>,
    /// Whether it removed rows, and did not just move them.
    removes_rows: bool,
    metadata: Option<Metadata>,
}

impl Commit {
    fn parse(version: i64, bytes: &[u8]) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Line {
            commit_info: Option<Value>,
            add: Option<Add>,
            remove: Option<serde_json::Map<String, Value>>,
            meta_data: Option<Metadata>,
        }
        let mut commit = Self { version, ..Self::default() };
        for line in serde_json::Deserializer::from_slice(bytes).into_iter::<Line>() {
            let line = line?;
            commit.info = line.commit_info.unwrap_or(commit.info);
            commit.metadata = line.meta_data.or(commit.metadata);
            commit.adds.extend(line.add);
            if let Some(mut remove) = line.remove {
                commit.removes_rows |= remove.get("dataChange") != Some(&false.into());
                // It need not give the size. Such a file then cannot be read for a comparison.
                let size = remove.get("size").and_then(Value::as_i64).unwrap_or(0);
                remove.insert("size".to_owned(), size.into());
                commit.removes.push(Add::deserialize(Value::Object(remove))?);
            }
        }
        Ok(commit)
    }

    fn label(&self) -> Option<&str> {
        self.info["tags"][LABEL].as_str()
    }

    /// `files` is how many the table had after it.
    fn effect(&self, files: usize) -> Since {
        let operation = self.info["operation"].as_str().unwrap_or_default();
        let is_partial_delete = operation == "DELETE" && !self.adds.is_empty();
        let is_ours = self.info["tags"][RUN].is_string();
        match operation {
            _ if self.label().is_some() => Since::Appended,
            _ if self.removes_rows && files <= self.adds.len() && !is_partial_delete && !is_ours => Since::Replaced,
            _ if self.removes_rows => Since::Edited,
            "MERGE" => Since::Edited,
            _ => Since::Appended,
        }
    }
}

impl DeltaRewrite {
    /// From `newest` back to the first. A commit that the log has lost is an error when its turn comes.
    fn commits_back<'a>(
        &'a self,
        ctx: &'a Context,
        newest: i64,
        oldest: i64,
    ) -> impl Stream<Item = Result<Commit>> + Unpin + 'a {
        let read = move |version| async move {
            let at = self.table.root.join(&commit_key(version));
            Commit::parse(version, &ctx.storage.read(&at).await?).map_err(|error| Error::unreadable(at, error))
        };
        stream::iter((oldest..=newest).rev()).map(read).buffered(PARALLEL_READS).boxed_local()
    }

    pub(super) async fn search(&self, ctx: &Context, label: &str, time_ms: i64) -> Result<Search> {
        let mut commits = self.commits_back(ctx, self.table.version, 0);
        loop {
            match commits.try_next().await {
                Ok(Some(commit)) if commit.label() == Some(label) => {
                    return Ok(Search::Found(self.table.origin(commit.version)));
                }
                Ok(Some(commit)) if commit.info["timestamp"].as_i64().is_none_or(|own| own >= time_ms) => {}
                Ok(_) => return Ok(Search::NeverLanded),
                Err(Error::Unreadable { .. }) => return Ok(Search::Unknown),
                Err(error) => return Err(error),
            }
        }
    }

    pub(super) async fn rewind_to(&mut self, ctx: &Context, origin: &Origin) -> Result<Rewound> {
        let ours = match origin {
            Origin::Delta { table_id, version }
                if *table_id == self.table.metadata.id && *version <= self.table.version =>
            {
                *version
            }
            _ => return Err(Error::Failed("the table has been replaced since".into())),
        };
        let by_uri = |add: Add| Ok((self.table.uri(&add.path)?, add));
        let mut files = self.adds.all().map(|add| by_uri(add?)).collect::<Result<BTreeMap<_, _>>>()?;
        let (mut rewound, mut added, mut is_redefined) = (Rewound::default(), BTreeMap::new(), false);
        let mut commits = self.commits_back(ctx, self.table.version, ours);
        while let Some(commit) = commits.try_next().await? {
            if commit.version > ours {
                rewound.since = rewound.since.max(commit.effect(files.len()));
                rewound.labels.extend(commit.label().map(str::to_owned));
                is_redefined |= commit.metadata.is_some();
            }
            for add in commit.adds {
                let uri = self.table.uri(&add.path)?;
                files.remove(&uri);
                added.insert(uri, Add { deletion_vector: None, ..add });
            }
            for remove in commit.removes {
                let uri = self.table.uri(&remove.path)?;
                // A file that a RESTORE has brought back may since have been merged into another.
                if commit.version > ours || !added.contains_key(&uri) {
                    files.insert(uri, remove);
                }
            }
        }
        drop(commits);
        if is_redefined {
            let then = self.metadata_at(ctx, ours).await?;
            fit::check(&then, &self.table.metadata).map_err(Refusal::NoLongerFits)?;
        }
        let dated = |add: &Add| {
            let answers = self.dates.iter().map(|dates| dates.judge(add)).collect();
            Ok(Input { answers, ..self.describe(add)? })
        };
        rewound.inputs = files.values().map(dated).collect::<Result<_>>()?;
        if rewound.since == Since::Edited {
            rewound.added = added.values().map(dated).collect::<Result<_>>()?;
        }
        for (uri, add) in files {
            self.adds.insert(&uri, &add)?;
        }
        Ok(rewound)
    }

    async fn metadata_at(&self, ctx: &Context, version: i64) -> Result<Metadata> {
        let checkpoint = self.table.log.checkpoints.iter().rfind(|checkpoint| checkpoint.version <= version);
        let mut commits = self.commits_back(ctx, version, checkpoint.map_or(0, |checkpoint| checkpoint.version + 1));
        while let Some(commit) = commits.try_next().await? {
            if let Some(metadata) = commit.metadata {
                return Ok(metadata);
            }
        }
        let checkpoint =
            checkpoint.ok_or_else(|| Error::unreadable(format!("version {version}"), "it has no metadata"))?;
        Ok(checkpoint.contents(&ctx.storage, &self.table.root).await?.metadata)
    }
}
