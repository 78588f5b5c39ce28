//! Which of a file's columns is which of the table's.

use std::collections::{HashMap, HashSet};

use arrow_schema::{DataType, Field, Fields};
use lakesweep_core::Refusal;

use crate::conform::is_promotion;
use crate::shape::{ALIASES, Shape, field_id};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Found {
    At(usize),
    /// It was added to the table after the file was written.
    Absent,
    /// Nothing ties it to the file's column of this name, which may be it all the same.
    Perhaps(String),
}

impl Found {
    /// Refuses where nulls would take the place of values that may be the column's.
    pub fn position(&self, wanted: &Field) -> Result<Option<usize>, Refusal> {
        match self {
            Self::At(index) => Ok(Some(*index)),
            Self::Absent => Ok(None),
            Self::Perhaps(stored) => Err(Refusal::NotRewritable(format!(
                "a file that lacks the column `{}` but has `{stored}`, which may be it and which no name mapping ties to it,",
                wanted.name()
            ))),
        }
    }
}

/// What a column is called in files without ids.
fn names(wanted: &Field) -> Vec<&str> {
    wanted.metadata().get(ALIASES).map_or_else(|| vec![wanted.name().as_str()], |aliases| aliases.lines().collect())
}

fn could_hold(stored: &DataType, wanted: &DataType) -> bool {
    std::mem::discriminant(stored) == std::mem::discriminant(wanted) || is_promotion(stored, wanted)
}

/// By id, then by name, and then by name in any case, as Hive and Glue keep names in lower case and files do not.
pub fn find_columns(wanted: &Fields, stored: &Fields, shape: &Shape) -> Vec<Found> {
    let id_of = |field: &Field| if shape.by_name { None } else { field_id(field) };
    let by_id: HashMap<_, _> = (0..).zip(stored).filter_map(|(index, field)| Some((id_of(field)?, index))).collect();
    let by_name: HashMap<_, _> =
        stored.iter().enumerate().rev().map(|(index, field)| (field.name().as_str(), index)).collect();
    let goes_by_name = |wanted: &Field, index: usize| id_of(wanted).is_none() || id_of(&stored[index]).is_none();
    let exact = |wanted: &Field| {
        let named =
            || names(wanted).into_iter().filter_map(|name| by_name.get(name)).find(|at| goes_by_name(wanted, **at));
        id_of(wanted).and_then(|id| by_id.get(&id)).or_else(named).copied()
    };
    let mut found: Vec<_> = wanted.iter().map(|wanted| exact(wanted).map_or(Found::Absent, Found::At)).collect();

    // A name that the mapping knows, and that no column has claimed, is that of a dropped one.
    let taken: HashSet<_> =
        found.iter().filter_map(|found| if let Found::At(index) = found { Some(*index) } else { None }).collect();
    let mut spare: Vec<_> = (0..stored.len())
        .filter(|index| !taken.contains(index) && !shape.mapped_names.contains(stored[*index].name()))
        .collect();
    let is_called = |index: usize, name: &str| stored[index].name().to_lowercase() == name.to_lowercase();
    for (wanted, found) in wanted.iter().zip(&mut found).filter(|(_, found)| **found == Found::Absent) {
        let is_alike =
            |index: &usize| goes_by_name(wanted, *index) && names(wanted).iter().any(|name| is_called(*index, name));
        match spare.iter().copied().filter(is_alike).collect::<Vec<_>>()[..] {
            [] => {}
            [index] => {
                spare.retain(|other| *other != index);
                *found = Found::At(index);
            }
            [index, ..] => *found = Found::Perhaps(stored[index].name().clone()),
        }
    }

    spare.retain(|index| !shape.mapped_names.iter().any(|name| is_called(*index, name)));
    for (wanted, found) in wanted.iter().zip(&mut found).filter(|(_, found)| **found == Found::Absent) {
        let may_be_it = |index: &&usize| match field_id(&stored[**index]) {
            own if shape.by_name => own.is_some() && own == field_id(wanted),
            Some(_) => false,
            None => {
                is_called(**index, wanted.name())
                    || (by_id.is_empty() && could_hold(stored[**index].data_type(), wanted.data_type()))
            }
        };
        if let Some(index) = spare.iter().find(may_be_it) {
            *found = Found::Perhaps(stored[*index].name().clone());
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::Found::{Absent, At, Perhaps};
    use super::*;
    use crate::shape::{field, with_fact};

    /// The table's text columns have the ids 1, 2 and so on, and are mapped to their names. `dropped` are mapped too.
    fn found(table: &[&str], dropped: &[&str], file: &[(&str, DataType)]) -> Vec<Found> {
        let mapped = |(id, name): (i64, &&str)| {
            with_fact(field(name, DataType::Utf8, true, Some(id)), ALIASES, Some((*name).into()))
        };
        let shape = Shape {
            mapped_names: table.iter().chain(dropped).map(|name| (*name).into()).collect(),
            ..Shape::default()
        };
        let stored = file.iter().map(|(name, kind)| Field::new(*name, kind.clone(), true)).collect();
        find_columns(&(1..).zip(table).map(mapped).collect(), &stored, &shape)
    }

    const TEXT: DataType = DataType::Utf8;

    #[test]
    fn a_name_in_another_case_is_the_same_column_unless_another_has_it_exactly() {
        assert_eq!(found(&["userid", "größe"], &[], &[("GRÖßE", TEXT), ("userId", TEXT)]), [At(1), At(0)]);
        assert_eq!(found(&["A", "a"], &[], &[("a", TEXT)]), [Absent, At(0)]);
        assert_eq!(found(&["ab"], &[], &[("Ab", TEXT), ("aB", TEXT)]), [Perhaps("Ab".into())]);
    }

    #[test]
    fn an_unmapped_column_of_a_fitting_type_may_be_the_missing_one() {
        assert_eq!(found(&["userid"], &[], &[("user_id", TEXT)]), [Perhaps("user_id".into())]);
        assert_eq!(found(&["note"], &[], &[("weight", DataType::Float64)]), [Absent]);
        assert_eq!(found(&["note"], &["remark"], &[("Remark", TEXT)]), [Absent]);
    }
}
