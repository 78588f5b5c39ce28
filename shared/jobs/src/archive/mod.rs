//! Archiving: live data files get a tag with the storage class that they are due for, and the bucket's lifecycle rules
//! move what is tagged. Nothing that a table needs in order to open is ever tagged.

mod ledger;
mod money;
pub mod restore;
mod source;
mod step;
mod tagging;
mod view;
mod withdrawal;

pub use self::ledger::Tagged;
pub use self::step::run;
pub use self::tagging::TAG;
