//! Reasons to leave a table alone, each with what its owner can do about it.

use crate::policy::DropLimit;
use crate::storage::Location;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("its location {root} overlaps {other} at {place}; give each its own folder")]
    Overlap { root: Location, other: String, place: Location },
    #[error(
        "the tables of database `{database}` could not be listed ({cause}), so one of them may share this location; \
         grant the right to list it (in Glue, glue:GetTables), or name it in `catalog.ignore_databases`"
    )]
    CatalogUnreadable { database: String, cause: String },
    #[error("a table of another catalog may have files here, and {0}")]
    CatalogDown(String),
    #[error("its location {0} is the root of a bucket or disk, where other things live too; move it into a folder")]
    Root(Location),
    #[error("its location `{0}` is not in a general purpose S3 bucket or at an absolute local path")]
    UnsupportedLocation(String),
    #[error("{0} belongs to another table, which may own other files here too; move or remove that table's files")]
    ForeignTable(Location),
    #[error(
        "{0} continues this table's history past what the catalog points at, so a writer may be using another catalog; \
         point this catalog at the newest metadata, or delete that file if you know that its commit failed"
    )]
    Forked(Location),
    #[error(
        "its metadata file {metadata} lies outside its location {root}, so it may be a copy that still points at \
         the original's files"
    )]
    MetadataElsewhere { metadata: Location, root: Location },
    #[error("{0} is a symbolic link, so one file may go by two names; replace the link with what it points at")]
    Link(Location),
    #[error(
        "the listing lacks {count} of the files that it needs, such as {example}; \
         the table is damaged or its paths are spelled differently in storage; see `lakesweep repair`"
    )]
    LiveFilesMissing { count: u64, example: String },
    #[error("a cutoff is less than 24 hours ago; raise the age, or set `limits.allow_short_ages: true`")]
    ShortAge,
    #[error("the key `{0}` does not lie inside the table")]
    KeyOutside(String),
    #[error("{0} is not supported, so it is not known which files are safe to delete")]
    Unsupported(String),
    #[error("its property `{key}` is `{value}`, which is not {expected}; correct it")]
    BadProperty { key: String, value: String, expected: &'static str },
    #[error(
        "it has more than the {most} {things} that {memory_mb} MB of memory can keep track of; \
         raise `function_memory` in the Terraform module (for a rewrite or an erasure, `rewrite_memory`), \
         or LAKESWEEP_MEMORY_MB on the command line"
    )]
    TooLarge { most: u64, things: &'static str, memory_mb: u64 },
    #[error("its data cannot be dated as the policy says: {0}")]
    Undatable(String),
    #[error("`delete_after` would take data that rule `{rule}` keeps for at least {least}; lengthen it")]
    KeepAtLeast { rule: String, least: String },
    #[error(
        "{percent:.1}% of its bytes are past the cutoff, and {limit}; \
         check `delete_after`, then raise the limit or shorten the age in steps"
    )]
    TooMuch { percent: f64, limit: DropLimit },
    #[error("it lies inside the table at {0}, which deleting files would break")]
    InsideTable(Location),
    #[error("the aged partition {partition} is at `{place}`, which is not a folder inside the table; drop it by hand")]
    PartitionOutside { partition: String, place: String },
    #[error(
        "a commit to a Delta table on S3 can be silently overwritten by a writer that does not use conditional puts, \
         such as Spark's default log store or Databricks; if every writer uses them, or none writes during a run, \
         say so in the rule with `delta: {{safe_writers: true}}`"
    )]
    DeltaWriters,
    #[error("{0} cannot be rewritten faithfully, so no file was replaced")]
    NotRewritable(String),
    #[error(
        "{0} since the drop, so the dropped rows no longer fit the table; copy them from its history with your engine"
    )]
    NoLongerFits(String),
    #[error("{0}; nothing was restored, and `--force` restores it all the same")]
    UndoInDoubt(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}; use `engine: native` for this table")]
    NotForAthena(String),
}
