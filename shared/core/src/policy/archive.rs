//! The `archive` section, and the storage classes that it names.

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantArray};

use super::parse::one_or_many;
use super::{Age, DAY_MS};
use crate::dating::{Basis, Format, Layout};

/// In the only order in which S3 moves objects.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, EnumString, VariantArray,
)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Class {
    Standard,
    StandardIa,
    IntelligentTiering,
    GlacierIr,
    Glacier,
    DeepArchive,
}

impl Class {
    /// For what S3 says of an object. One Zone-IA is no tier of ours, but is charged for as Standard-IA is.
    pub fn of_object(name: &str) -> Option<Self> {
        if name == "ONEZONE_IA" { Some(Self::StandardIa) } else { name.parse().ok() }
    }

    /// Whether reading an object, or deleting it early, is charged for.
    pub fn is_cold(self) -> bool {
        self.minimum_days() > 0
    }

    /// Whether an object must be restored before it can be read.
    pub fn is_offline(self) -> bool {
        self >= Self::Glacier
    }

    /// S3 bills this many days however soon an object leaves the class.
    pub fn minimum_days(self) -> i64 {
        [0, 30, 0, 90, 90, 180][self as usize]
    }
}

/// The policy's own prices for a class, in dollars. What it leaves out is the list price of us-east-1.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Price {
    pub gb_month: Option<f64>,
    pub retrieval_gb: Option<f64>,
    pub transition_1000: Option<f64>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tier {
    pub after: Age,
    pub class: Class,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct View {
    /// `{table}` stands for the table's name.
    pub name: String,
    pub within: Age,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Archive {
    #[serde(default, deserialize_with = "one_or_many")]
    column: Vec<String>,
    format: Option<Format>,
    layout: Option<Layout>,
    pub tiers: Vec<Tier>,
    pub view: Option<View>,
}

impl Archive {
    pub fn basis(&self) -> Basis {
        Basis::of(&self.column, self.format.as_ref(), self.layout.as_ref())
    }

    pub fn first_offline(&self) -> Option<&Tier> {
        self.tiers.iter().find(|tier| tier.class.is_offline())
    }

    pub(super) fn check(&self) -> Result<(), String> {
        if !self.column.is_empty() && self.layout.is_some() {
            return Err("`archive` takes `column` or `layout`, not both".into());
        }
        if self.column.is_empty() && self.format.is_some() {
            return Err("`format` describes a `column`; a folder has a `layout`".into());
        }
        let first = self.tiers.first().ok_or("`archive` needs `tiers`, such as [{after: 90d, class: GLACIER_IR}]")?;
        if first.class == Class::Standard {
            return Err("files start in STANDARD, so it cannot be a tier".into());
        }
        if first.class == Class::StandardIa && first.after.longest_ms() < 30 * DAY_MS {
            return Err(
                "S3 moves an object to STANDARD_IA no sooner than 30 days after it was written; raise `after`".into()
            );
        }
        for (earlier, later) in self.tiers.iter().zip(&self.tiers[1..]) {
            if later.class <= earlier.class {
                let order = Vec::from_iter(Class::VARIANTS[1..].iter().map(Class::to_string)).join(", ");
                return Err(format!(
                    "S3 cannot move objects from {} to {}; the order is {order}",
                    earlier.class, later.class
                ));
            }
            let days = earlier.class.minimum_days().max(1);
            if later.after.nominal_days() - earlier.after.nominal_days() < days {
                return Err(format!(
                    "the {} tier must come at least {days}d after the {} tier",
                    later.class, earlier.class
                ));
            }
        }
        self.view.as_ref().map_or(Ok(()), |view| self.check_view(view))
    }

    fn check_view(&self, view: &View) -> Result<(), String> {
        let plain = view.name.replace("{table}", "");
        if view.name.is_empty()
            || view.name == "{table}"
            || !plain.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        {
            return Err(format!(
                "`{}` is not a name for a view; use letters, digits and _, as in \"active_{{table}}\"",
                view.name
            ));
        }
        if self.column.is_empty() {
            return Err("a `view` needs `archive.column` to tell recent rows by".into());
        }
        if !view.within.is_calendar() {
            return Err("a view's `within` must be whole days, weeks, months or years".into());
        }
        match self.first_offline().filter(|tier| view.within.may_exceed(&tier.after)) {
            Some(tier) => Err(format!(
                "the view reaches back {}, but data is in {} after {}, where queries fail; shorten `within`",
                view.within, tier.class, tier.after
            )),
            None => Ok(()),
        }
    }

    pub(super) fn warning(&self) -> Option<String> {
        let (view, first) = (self.view.as_ref()?, self.tiers.first()?);
        view.within.may_exceed(&first.after).then(|| {
            format!(
                "its view reaches back {}, into {} after {}, where each read may be billed",
                view.within, first.class, first.after
            )
        })
    }
}

impl fmt::Display for Archive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tiers: Vec<_> = self.tiers.iter().map(|tier| format!("{} after {}", tier.class, tier.after)).collect();
        write!(f, "archive to {} by {}", tiers.join(", "), self.basis())?;
        self.view.iter().try_for_each(|view| write!(f, ", with the last {} in the view {}", view.within, view.name))
    }
}
