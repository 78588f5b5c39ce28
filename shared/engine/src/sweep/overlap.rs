//! Who else lives at, above or below a location.

use std::collections::BTreeMap;

use lakesweep_core::catalog::Outage;
use lakesweep_core::{Location, Refusal};
use serde::{Deserialize, Serialize};

/// The locations of the whole catalog, sorted so that one check costs a few look-ups.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Neighbours {
    owners: BTreeMap<String, Vec<String>>,
    /// Databases that could not be listed, each with the cause.
    unreadable: Vec<(String, String)>,
    #[serde(default)]
    outages: Vec<Outage>,
}

fn key(place: &Location) -> String {
    format!("{}/", place.to_string().trim_end_matches('/'))
}

impl Neighbours {
    pub fn new(unreadable: Vec<(String, String)>, outages: Vec<Outage>) -> Self {
        Self { unreadable, outages, ..Self::default() }
    }

    pub fn add(&mut self, owner: &str, place: &Location) {
        self.owners.entry(key(&place.canonical())).or_default().push(owner.to_owned());
    }

    /// Whether the folder is somebody's, or lies inside one that is.
    pub fn covers(&self, folder: &Location) -> bool {
        std::iter::successors(Some(folder.canonical()), Location::parent)
            .any(|own| self.owners.contains_key(&key(&own)))
    }

    pub fn check(&self, name: &str, root: &Location) -> Result<(), Refusal> {
        if let Some((database, cause)) = self.unreadable.first().cloned() {
            return Err(Refusal::CatalogUnreadable { database, cause });
        }
        self.outages.iter().try_for_each(|outage| outage.check(root))?;
        let real = root.canonical();
        let own = key(&real);
        let above = std::iter::successors(real.parent(), Location::parent);
        let above = above.filter_map(|folder| self.owners.get_key_value(&key(&folder)));
        let at_or_below = self.owners.range(own.clone()..).take_while(|(place, _)| place.starts_with(&own));
        for (place, owners) in at_or_below.chain(above) {
            if let Some(other) = owners.iter().find(|owner| *owner != name) {
                let place = Location::parse(place).unwrap_or(real);
                return Err(Refusal::Overlap { root: root.clone(), other: other.clone(), place });
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn place() -> impl Strategy<Value = Location> {
        "s3a?://[ab](/(t|t2|t-|t\\.)){0,3}/?".prop_map(|uri| Location::parse(&uri).unwrap())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_index_agrees_with_comparing_every_pair(ours in place(), others in prop::collection::vec(place(), 0..4)) {
            let mut neighbours = Neighbours::default();
            neighbours.add("ours", &ours);
            for other in &others {
                neighbours.add("other", other);
            }
            let overlaps = others.iter().any(|other| other.contains(&ours) || ours.contains(other));
            prop_assert_eq!(neighbours.check("ours", &ours).is_err(), overlaps);
        }
    }
}
