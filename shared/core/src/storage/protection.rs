//! Who may read an object, and where it is kept. What we write is protected as what it replaces.

use serde::{Deserialize, Serialize};

use super::Tags;
use crate::policy::Class;

/// The value of S3's encryption headers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Encryption {
    pub algorithm: String,
    pub kms_key: Option<String>,
    pub bucket_key: bool,
}

/// The default is what a new object gets when nothing is asked for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Protection {
    /// `None` for S3's own keys, which shut nobody out. The bucket's default is then at least as strict.
    pub encryption: Option<Encryption>,
    pub tags: Tags,
    /// As S3 spells it. `None` for Standard.
    pub class: Option<String>,
    /// The permissions of a local file that not everybody may read.
    pub mode: Option<u32>,
}

impl Protection {
    /// For a local file that only its owner may read.
    pub fn private() -> Self {
        Self { mode: Some(0o600), ..Self::default() }
    }

    /// For a file that is about to be read, wherever the old one has been moved to.
    pub fn in_standard(&self) -> Self {
        Self { class: None, ..self.clone() }
    }

    /// Whether the object must be restored before it can be read.
    pub fn is_offline(&self) -> bool {
        self.class.as_deref().and_then(Class::of_object).is_some_and(Class::is_offline)
    }

    pub fn is_cold(&self) -> bool {
        self.class.as_deref().and_then(Class::of_object).is_some_and(Class::is_cold)
    }
}
