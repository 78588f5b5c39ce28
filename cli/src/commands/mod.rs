//! One module a command.

pub mod audit;
pub mod check;
pub mod completions;
pub mod doctor;
pub mod erase;
pub mod init;
pub mod repair;
pub mod restore;
pub mod start;
pub mod status;
pub mod sweep;
pub mod switch;
pub mod undo;

use std::path::Path;
use std::sync::Arc;

use lakesweep_shared::backends::AnyStorage;
use lakesweep_shared::policy::Policy;
use lakesweep_shared::steps::local::load_policy;
use lakesweep_shared::{Error, Location, Result, State, Storage};

use crate::args::Place;

/// A deployed policy may leave `state` to its deployment, and LAKESWEEP_STATE then says where that is.
pub async fn policy(file: &str) -> Result<Policy> {
    let state = std::env::var("LAKESWEEP_STATE").ok().filter(|state| !state.is_empty());
    let state = state.map(|state| Location::resolve(&state, Some(Path::new(".")))).transpose().map_err(Error::Usage)?;
    load_policy(&AnyStorage::default(), file, state.as_ref()).await
}

pub async fn state(place: &Place) -> Result<State> {
    let root = match &place.state {
        Some(state) => Location::resolve(state, Some(Path::new("."))).map_err(Error::Usage)?,
        None => policy(&place.file.policy).await?.state,
    };
    Ok(State::new(root, Arc::new(AnyStorage::default())))
}

/// That holds some two million files.
pub const LARGEST_PLAN_MIB: u64 = 256;

/// A local file or an S3 object that the user has named. `what` is what messages call it.
pub async fn read_file(what: &str, file: &str, most_mib: u64) -> Result<Vec<u8>> {
    let at = Location::resolve(file, Some(Path::new("."))).map_err(Error::Usage)?;
    let storage = AnyStorage::default();
    if storage.size(&at).await.is_ok_and(|size| size > Some(most_mib << 20)) {
        return Err(Error::Usage(format!("the {what} {file} may be {most_mib} MiB at most")));
    }
    let bytes = storage.get(&at, None).await.map_err(|error| Error::Usage(error.to_string()))?;
    Ok(bytes.ok_or_else(|| Error::Usage(format!("the {what} {file} does not exist")))?.into())
}
