//! Object tags and restores, which only S3 has.

use std::collections::BTreeMap;

use async_trait::async_trait;
use serde::Serialize;

use super::Location;
use crate::Result;
use crate::policy::Class;

pub type Tags = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Thaw {
    Archived,
    Restoring,
    Readable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Speed {
    Expedited,
    Standard,
    Bulk,
}

/// An object in an offline class, or in an archive tier of Intelligent-Tiering.
pub struct Offline {
    pub class: Class,
    pub size: u64,
    pub state: Thaw,
}

#[async_trait]
pub trait Tiers: Send + Sync {
    /// `None` if the object is gone.
    async fn tags(&self, at: &Location) -> Result<Option<Tags>>;

    /// Replaces all of an object's tags. `false` if the object is gone.
    async fn set_tags(&self, at: &Location, tags: Tags) -> Result<bool>;

    /// `None` for an object that can be read without a restore.
    async fn offline(&self, at: &Location) -> Result<Option<Offline>>;

    /// Asks for a readable copy that lasts `days`. For one that has a copy already, this renews it.
    async fn restore(&self, at: &Location, version: Option<&str>, days: Option<u16>, speed: Speed) -> Result<()>;
}
