//! Whose keys reach which place on S3. Catalogs say so as they show their tables.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use aws_config::SdkConfig;
use aws_sdk_s3::Client;
use lakesweep_core::Location;
use parking_lot::RwLock;

/// Keys other than our own, with their region.
pub struct Access {
    pub(super) config: SdkConfig,
    pub(super) client: OnceLock<Client>,
}

impl Access {
    pub fn new(config: SdkConfig) -> Arc<Self> {
        Arc::new(Self { config, client: OnceLock::new() })
    }
}

/// With neither, our own keys are used.
#[derive(Clone, Default)]
pub struct Route {
    /// The role or region of the table's catalog.
    pub account: Option<Arc<Access>>,
    /// What a REST catalog hands out. It covers objects, but not their tags and versions, nor the bucket.
    pub vended: Option<Arc<Access>>,
}

#[derive(Default)]
pub struct Routes(RwLock<HashMap<Location, Route>>);

impl Routes {
    fn change(&self, place: Location, change: impl FnOnce(&mut Route)) {
        if !place.is_local() {
            change(self.0.write().entry(place).or_default());
        }
    }

    /// Another account's table may have files anywhere in its bucket, so the rest of that goes the same way.
    pub fn set_account(&self, place: &Location, account: Option<&Arc<Access>>) {
        self.change(place.clone(), |route| route.account = account.cloned());
        if let Some((account, bucket)) = account.zip(std::iter::successors(place.parent(), Location::parent).last()) {
            self.change(bucket, |route| route.account = route.account.take().or_else(|| Some(account.clone())));
        }
    }

    pub fn set(&self, place: &Location, route: Route) {
        self.change(place.clone(), |own| *own = route);
    }

    /// That of the nearest folder that has one.
    pub(super) fn to(&self, place: &Location) -> Route {
        let routes = self.0.read();
        if routes.is_empty() {
            return Route::default();
        }
        let mut folders = std::iter::successors(Some(place.clone()), Location::parent);
        folders.find_map(|folder| routes.get(&folder).cloned()).unwrap_or_default()
    }
}
