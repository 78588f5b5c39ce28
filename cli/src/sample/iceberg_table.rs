//! Writes an Iceberg table whose commits lie in the past, with the `iceberg` crate.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use iceberg::io::FileIO;
use iceberg::spec::{
    DataContentType, DataFileBuilder, DataFileFormat, FormatVersion, Literal, MAIN_BRANCH, ManifestFile,
    ManifestListWriter, ManifestWriterBuilder, Operation, PartitionSpec, Snapshot, SnapshotReference,
    SnapshotRetention, SortOrder, Struct, Summary, TableMetadata, TableMetadataBuilder, Transform,
};
use lakesweep_shared::clock::new_id;

use super::Built;
use super::rows::{self, Day, ROWS_PER_FILE};

pub struct IcebergTable {
    folder: PathBuf,
    io: FileIO,
    metadata: TableMetadata,
    /// For each day of data, a manifest for each of its files.
    manifests: BTreeMap<i32, Vec<ManifestFile>>,
}

impl IcebergTable {
    /// Its files are written to `folder`, and name one another as if they lay at `location`.
    pub fn create(folder: &Path, location: String) -> Built<Self> {
        let schema = rows::schema()?;
        let spec =
            PartitionSpec::builder(schema.clone()).add_partition_field("day", "day", Transform::Identity)?.build()?;
        std::fs::create_dir_all(folder.join("metadata"))?;
        let builder = TableMetadataBuilder::new(
            schema,
            spec,
            SortOrder::unsorted_order(),
            location,
            FormatVersion::V2,
            HashMap::new(),
        )?;
        // The builder refuses a snapshot that is older than the table, so the table is dated back.
        let mut metadata = serde_json::to_value(builder.build()?.metadata)?;
        metadata["last-updated-ms"] = 0.into();
        let metadata = serde_json::from_value(metadata)?;
        Ok(Self { folder: folder.to_owned(), io: FileIO::new_with_memory(), metadata, manifests: BTreeMap::new() })
    }

    fn uri(&self, key: &str) -> String {
        format!("{}/{key}", self.metadata.location())
    }

    /// The crate has written it to memory.
    async fn save(&self, uri: &str) -> Built {
        let key = uri.strip_prefix(&self.uri("")).ok_or("a file lies outside the table")?;
        Ok(std::fs::write(self.folder.join(key), self.io.new_input(uri)?.read().await?)?)
    }

    /// A data file that no commit refers to, as a failed job leaves behind.
    pub fn write_file(&self, day: Day, written: Day) -> Built<(String, u64)> {
        let key = format!("data/day={}/{}.parquet", day.format("%F"), new_id());
        Ok((self.uri(&key), rows::write(&self.folder.join(&key), day, written)?))
    }

    /// Commits, at the time `at`, a new file for each of `days` in place of any that it had.
    pub async fn overwrite(&mut self, days: &[Day], at: Day) -> Built {
        let sequence = self.metadata.next_sequence_number();
        let (id, parent) = (at.0.as_millisecond(), self.metadata.current_snapshot_id());
        self.manifests.retain(|number, _| !days.iter().any(|day| day.number() == *number));
        for day in days {
            let (path, size) = self.write_file(*day, at)?;
            let file = DataFileBuilder::default()
                .content(DataContentType::Data)
                .file_format(DataFileFormat::Parquet)
                .file_path(path)
                .file_size_in_bytes(size)
                .record_count(ROWS_PER_FILE.unsigned_abs())
                .partition(Struct::from_iter([Some(Literal::date(day.number()))]))
                .build()?;
            let output = self.io.new_output(self.uri(&format!("metadata/{}-m0.avro", new_id())))?;
            let (schema, spec) =
                (self.metadata.current_schema().clone(), (**self.metadata.default_partition_spec()).clone());
            let mut writer = ManifestWriterBuilder::new(output, Some(id), schema, spec).build_v2_data();
            writer.add_file(file, sequence)?;
            let manifest = ManifestFile { sequence_number: sequence, ..writer.write_manifest_file().await? };
            self.save(&manifest.manifest_path).await?;
            self.manifests.entry(day.number()).or_default().push(manifest);
        }
        let list = self.uri(&format!("metadata/snap-{id}-{}.avro", new_id()));
        let mut writer = ManifestListWriter::v2(self.io.new_output(&list)?.writer().await?, id, parent, sequence);
        writer.add_manifests(self.manifests.values().flatten().cloned())?;
        writer.close().await?;
        self.save(&list).await?;
        let files = self.manifests.values().flatten().count() as i64;
        let totals = [
            ("added-data-files", days.len() as i64),
            ("total-data-files", files),
            ("total-records", files * ROWS_PER_FILE),
        ];
        let totals = totals.map(|(key, total)| (key.to_owned(), total.to_string()));
        let snapshot = Snapshot::builder()
            .with_snapshot_id(id)
            .with_parent_snapshot_id(parent)
            .with_sequence_number(sequence)
            .with_timestamp_ms(at.0.as_millisecond())
            .with_manifest_list(list)
            .with_summary(Summary { operation: Operation::Overwrite, additional_properties: totals.into() })
            .with_schema_id(self.metadata.current_schema_id())
            .build();
        self.metadata = self.builder().set_branch_snapshot(snapshot, MAIN_BRANCH)?.build()?.metadata;
        Ok(())
    }

    pub fn manifest_list(&self) -> Option<&str> {
        self.metadata.current_snapshot().map(|snapshot| snapshot.manifest_list())
    }

    pub fn tag(&mut self, name: &str) -> Built {
        let current = self.metadata.current_snapshot_id().ok_or("there is nothing to tag")?;
        let tag = SnapshotReference::new(current, SnapshotRetention::Tag { max_ref_age_ms: None });
        let updated = self.metadata.last_updated_ms();
        let mut metadata = serde_json::to_value(self.builder().set_ref(name, tag)?.build()?.metadata)?;
        metadata["last-updated-ms"] = updated.into();
        self.metadata = serde_json::from_value(metadata)?;
        Ok(())
    }

    fn builder(&self) -> TableMetadataBuilder {
        self.metadata.clone().into_builder(None)
    }

    /// Writes the metadata file, and answers with its location.
    pub fn finish(self) -> Built<String> {
        let key = format!("metadata/00000-{}.metadata.json", new_id());
        std::fs::write(self.folder.join(&key), serde_json::to_vec(&self.metadata)?)?;
        Ok(self.uri(&key))
    }
}
