//! Who an erasure is about: identifiers, their spellings, and how they are recognised in rows, paths and text.

pub mod cell;
mod checksums;
pub mod columns;
mod finder;
mod finding;
pub mod json;
mod lookout;
mod people;
mod phrases;
pub mod records;
mod spelling;
mod subject;
mod values;

pub use self::finder::Finder;
pub use self::finding::{Finding, Unread};
pub use self::lookout::{Constants, Lookout, file_id};
pub use self::people::{Identifier, People, Person, readings};
pub use self::spelling::is_distinctive;
pub use self::subject::{Hit, NearMatches, Subject, Value, Verdict, typed_number};
pub use self::values::{Sheet, is_same_name, read_identifiers};
