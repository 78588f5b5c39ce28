//! From a value in a column or a path to a verdict: is all of it before the cutoff? No I/O happens here.

mod column;
mod layout;
mod period;
mod question;

pub use self::column::{Bound, Column, ColumnType, Format, Reader};
pub use self::layout::{Layout, Stamp};
pub use self::period::{Clock, Cutoff, Dated, Period, Unit};
pub use self::question::{Basis, Question};
