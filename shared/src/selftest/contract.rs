//! What every [`Storage`] must do. The tests hold each of ours to it, and the self-test a user's own bucket.

#![allow(clippy::disallowed_methods)]

use std::sync::Arc;

use bytes::Bytes;
use lakesweep_core::storage::{NewFile, Protection, Removal, Tags, Target};
use lakesweep_core::{Error, Location, Result, Storage};
use lakesweep_engine::sweep::apply::first_failure;

use super::{Check, Verdict, objects_under};

/// The first so many checks are of what everything else needs: writing, reading, listing and deleting.
pub const ESSENTIAL: usize = 4;

const BODY: &[u8] = b"0123456789";
const STALE_ETAG: &str = "\"00000000000000000000000000000000\"";
/// In order. Each is changed by some way of escaping, or starts as another does.
const KEYS: [&str; 5] = ["a b+c%2F&d.txt", "day=1/part", "t1/x", "t10/x", "zoë/ü"];
const MORE_THAN_A_PART: usize = 9 << 20;

pub(super) fn require(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Failed(otherwise.to_owned())) }
}

struct Contract<'a> {
    storage: &'a Arc<dyn Storage>,
    root: &'a Location,
}

impl Contract<'_> {
    async fn written(&self, key: &str) -> Result<Location> {
        let at = self.root.join(key);
        self.storage.write(&at, BODY).await.map(|()| at)
    }

    async fn delete(&self, key: &str, unless_changed: Option<String>) -> Vec<Removal> {
        self.storage.delete(self.root, vec![Target { key: key.to_owned(), unless_changed }]).await
    }

    async fn reads(&self) -> Result<()> {
        let (storage, at) = (self.storage, &self.written("read").await?);
        require(storage.read(at).await? == BODY && storage.size(at).await? == Some(10), "an object reads otherwise")?;
        for (range, expected) in [(2..5, &BODY[2..5]), (8..99, &BODY[8..]), (50..99, &[])] {
            require(storage.get(at, Some(range)).await?.is_some_and(|own| own == expected), "a range reads otherwise")?;
        }
        Ok(())
    }

    /// Without the right to list, S3 does not say that an object is absent.
    async fn lists(&self) -> Result<()> {
        let (storage, folder, absent) = (self.storage, &self.root.join("list"), &self.root.join("absent"));
        for key in KEYS {
            self.written(&format!("list/{key}")).await?;
        }
        let keys = async |root| Ok::<_, Error>(objects_under(&**storage, root).await?.into_iter().map(|own| own.key));
        require(keys(folder).await?.eq(KEYS), "a listing does not give the keys as they were written")?;
        require(keys(&folder.join("t1")).await?.eq(["x"]), "a listing strays into a folder with a longer name")?;
        let top = storage.children(folder, "").await?;
        require((top.objects.len(), top.folders.len()) == (1, 4), "a listing of one level gives other entries")?;
        require(storage.first_object(absent, "").await?.is_none(), "an absent folder is not empty")
    }

    async fn deletes(&self) -> Result<()> {
        let at = self.written(KEYS[0]).await?;
        first_failure("delete an object", self.delete(KEYS[0], None).await)?;
        first_failure("delete an object that is gone", self.delete(KEYS[0], None).await)?;
        match self.storage.get(&at, None).await {
            // The check of reading, or of listing, has said so.
            Err(error) if error.is_denied() => Ok(()),
            left => require(left?.is_none(), "a deleted object is still there"),
        }
    }

    async fn writes_conditionally(&self) -> Result<()> {
        let ignored = "the server ignores conditional writes, so two runs could work on one table, and a Delta commit \
                       could overwrite another";
        let (at, other, plain) = (&self.root.join("once"), Bytes::from("other"), &Protection::default());
        require(self.storage.put(at, BODY.into(), false).await?, "a new object is said to exist")?;
        require(!self.storage.put(at, other.clone(), false).await?, ignored)?;
        let Some(storage) = self.storage.conditional().filter(|_| !at.is_local()) else { return Ok(()) };
        let (_, etag) = storage.get_with_etag(at).await?.unwrap_or_default();
        require(storage.put_if(at, other, Some(&etag), plain).await?.is_some(), "a write on the right ETag fails")?;
        require(storage.put_if(at, BODY.into(), Some(&etag), plain).await?.is_none(), ignored)
    }

    /// Answers whether the condition is obeyed.
    async fn deletes_conditionally(&self) -> Result<bool> {
        self.written("changed/file").await?;
        if self.delete("changed/file", Some(STALE_ETAG.to_owned())).await == [Removal::Done] {
            return Ok(false);
        }
        let version = self.storage.first_object(self.root, "changed/").await?.map(|object| object.version());
        require(version.is_some(), "an object went though its deletion was refused")?;
        let removals = self.delete("changed/file", version).await;
        require(removals != [Removal::Changed], "an object that has not changed cannot be deleted on that condition")?;
        first_failure("delete an object", removals).map(|()| true)
    }

    async fn uploads_in_parts(&self) -> Result<()> {
        let (at, body) = (self.root.join("large"), BODY.repeat(MORE_THAN_A_PART / BODY.len()));
        let mut file = NewFile::new(self.storage.clone(), at.clone(), Protection::default());
        file.append(&body).await?;
        file.finish().await?;
        require(self.storage.read(&at).await? == body, "a file that was uploaded in parts reads otherwise")
    }

    async fn tags(&self) -> Vec<Check> {
        let Some(tiers) = self.storage.tiers().filter(|_| !self.root.is_local()) else { return Vec::new() };
        let (at, tags) = (&self.root.join("first"), Tags::from([("lakesweep-selftest".to_owned(), "a b".to_owned())]));
        let set = Check::of("write tags", None, tiers.set_tags(at, tags.clone()).await.map(drop));
        let same = |read: Option<Tags>| require(set.has_failed() || read == Some(tags), "the tags read otherwise");
        let read = Check::of("read tags", None, tiers.tags(at).await.and_then(same));
        vec![set, read, Check::of("remove tags", None, tiers.set_tags(at, Tags::new()).await.map(drop))]
    }

    async fn versions(&self) -> Vec<Check> {
        let (root, at) = (self.root, &self.root.join("first"));
        let Some(versions) = self.storage.versions(root) else { return Vec::new() };
        let is_enabled = versions.is_enabled(root).await;
        let has_versions = matches!(is_enabled, Ok(true));
        let mut checks = vec![
            Check::of("bucket versioning", None, is_enabled.map(drop)),
            Check::of("replication", Some("s3:GetReplicationConfiguration"), versions.replicas(root).await.map(drop)),
        ];
        if !has_versions {
            let why = "the bucket is not versioned, so what is deleted from it cannot be brought back";
            checks.push(Check::new("versions", Verdict::Skipped, why));
            return checks;
        }
        let lifecycle = self.storage.keeps_versions(root).await.map(drop);
        let revives = async {
            first_failure("delete an object (s3:DeleteObject)", self.delete("first", None).await)?;
            let old = versions.of(at).await?.into_iter().find(|version| !version.is_marker && !version.is_latest);
            let id = old.ok_or_else(|| Error::Failed("a deleted object has left no version".into()))?.id;
            let read = versions.get_version(at, &id, None).await?;
            require(read.is_some_and(|read| read == BODY), "an old version reads otherwise")?;
            versions.copy_version(at, &id).await?;
            require(self.storage.read(at).await? == BODY, "the copy of an old version reads otherwise")
        };
        checks.push(Check::of("lifecycle rules", Some("s3:GetLifecycleConfiguration"), lifecycle));
        checks.push(Check::of("versions", Some("s3:GetObjectVersion"), revives.await));
        checks
    }
}

/// `root` is an empty folder, and is not left so.
pub async fn run(storage: &Arc<dyn Storage>, root: &Location) -> Vec<Check> {
    let contract = Contract { storage, root };
    let mut checks = vec![Check::of("write", Some("s3:PutObject"), contract.written("first").await.map(drop))];
    if checks[0].has_failed() {
        checks.push(Check::of("list", Some("s3:ListBucket"), storage.first_object(root, "").await.map(drop)));
        return checks;
    }
    checks.extend([
        Check::of("read", Some("s3:GetObject"), contract.reads().await),
        Check::of("list", Some("s3:ListBucket"), contract.lists().await),
        Check::of("delete", Some("s3:DeleteObject"), contract.deletes().await),
    ]);
    checks.extend(contract.tags().await);
    checks.extend(contract.versions().await);
    if checks[..ESSENTIAL].iter().any(Check::has_failed) {
        return checks;
    }
    let ignored =
        "the server ignores conditional deletes, so a file that is written again just as a run deletes it is lost";
    checks.extend([
        Check::of("conditional writes", None, contract.writes_conditionally().await),
        match contract.deletes_conditionally().await {
            Ok(false) => Check::new("conditional deletes", Verdict::Warning, ignored),
            result => Check::of("conditional deletes", None, result.map(drop)),
        },
        Check::of("uploads in parts", Some("s3:PutObject"), contract.uploads_in_parts().await),
    ]);
    checks
}

#[cfg(test)]
mod tests {
    use super::*;
    use lakesweep_backends::AnyStorage;

    #[tokio::test]
    async fn local_disk_keeps_the_contract() {
        let (folder, storage) = (tempfile::tempdir().unwrap(), Arc::new(AnyStorage::default()) as Arc<dyn Storage>);
        let checks = run(&storage, &Location::parse(folder.path().to_str().unwrap()).unwrap()).await;
        assert_eq!(checks.iter().filter(|check| check.status == Verdict::Ok).count(), 7, "{checks:#?}");
    }
}
