//! The one gate for Delta table features.

use lakesweep_core::Refusal;

use crate::actions::{Metadata, Protocol};

/// None of these gives a table files that the log does not name, or asks more of a commit that only removes files.
const UNDERSTOOD: [&str; 31] = [
    "allowColumnDefaults",
    "appendOnly",
    "changeDataFeed",
    "checkConstraints",
    "checkpointProtection",
    "clustering",
    "collations",
    "collations-preview",
    "columnMapping",
    "deletionVectors",
    "domainMetadata",
    "generatedColumns",
    "geospatial",
    "icebergCompatV1",
    "icebergCompatV2",
    "icebergCompatV3",
    "identityColumns",
    "inCommitTimestamp",
    "invariants",
    "liquid",
    "materializePartitionColumns",
    "rowTracking",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantShredding",
    "variantShredding-preview",
    "variantType",
    "variantType-preview",
];

impl Protocol {
    fn features(&self) -> impl Iterator<Item = &str> {
        self.reader_features.iter().chain(&self.writer_features).flatten().map(String::as_str)
    }

    pub fn has(&self, feature: &str) -> bool {
        self.features().any(|own| own == feature)
    }

    pub fn check(&self) -> Result<(), Refusal> {
        let (reader, writer) = (self.min_reader_version, self.min_writer_version);
        if reader > 3 || writer > 7 {
            return Err(Refusal::Unsupported(format!(
                "the Delta protocol with reader version {reader} and writer version {writer}"
            )));
        }
        match self.features().find(|feature| !UNDERSTOOD.contains(feature)) {
            Some(feature) if feature.starts_with("catalog") => Err(Refusal::Forbidden(format!(
                "it is catalog-managed (`{feature}`): only its catalog knows its latest commits, so only that may maintain it"
            ))),
            Some(feature) => Err(Refusal::Unsupported(format!("the Delta table feature `{feature}`"))),
            None => Ok(()),
        }
    }
}

impl Metadata {
    pub fn check_removal(&self) -> Result<(), Refusal> {
        if self.is_on("delta.appendOnly") {
            return Err(Refusal::Forbidden(
                "it is append-only (`delta.appendOnly`), so no data may be dropped from it".into(),
            ));
        }
        self.check_mirrors()
    }

    /// Other lists of the table's files, which only its own writers keep up.
    pub fn check_mirrors(&self) -> Result<(), Refusal> {
        let stale = |what: &str| {
            Err(Refusal::Forbidden(format!("{what}, which a commit of ours would leave pointing at dropped files")))
        };
        if self.property("delta.universalFormat.enabledFormats").is_some_and(|formats| !formats.is_empty()) {
            return stale("it keeps UniForm metadata (`delta.universalFormat.enabledFormats`)");
        }
        if self.is_on("delta.compatibility.symlinkFormatManifest.enabled") {
            return stale("it keeps symlink manifests (`delta.compatibility.symlinkFormatManifest.enabled`)");
        }
        Ok(())
    }
}
