//! The files of one task, as they are stored. Values are spelled as in a path, `=ada/`, so that the veil finds them.

use std::sync::Arc;

use lakesweep_core::storage::Protection;
use lakesweep_core::{Error, Result};
use lakesweep_rows::{Input, Mask, MaskList, Masks, PartitionValue, Touched};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};

use crate::rewrite::groups::Group;

#[derive(Serialize, Deserialize)]
struct Spelled(String);

impl Spelled {
    fn of(value: impl AsRef<[u8]>) -> Self {
        Self(format!("={}/", percent_encode(value.as_ref(), NON_ALPHANUMERIC)))
    }

    /// One that the veil has covered for another request cannot be read back.
    fn bytes(&self) -> Option<Vec<u8>> {
        let value = self.0.strip_prefix('=')?.strip_suffix('/').filter(|value| !value.contains('~'))?;
        Some(percent_decode_str(value).collect())
    }

    fn text(&self) -> Option<String> {
        String::from_utf8(self.bytes()?).ok()
    }
}

#[derive(Serialize, Deserialize)]
enum Value {
    Null,
    Number(Spelled),
    Bytes(Spelled),
}

#[derive(Serialize, Deserialize)]
struct File {
    uri: String,
    size: u64,
    rows: Option<u64>,
    partition: u128,
    masks: Vec<Arc<Mask>>,
    /// Positions among the order's lists, each with the number of masks that apply.
    shared_masks: Vec<(usize, usize)>,
    constants: Vec<(String, Option<Spelled>)>,
    partition_values: Vec<(i64, Value)>,
    first_row_id: Option<i64>,
    row_version: Option<i64>,
}

#[derive(Serialize, Deserialize)]
struct Files {
    files: Vec<File>,
    merges: bool,
    protection: Protection,
    touched: Vec<Option<Touched>>,
}

#[derive(Serialize, Deserialize)]
pub struct WorkOrder {
    /// The size of the new files.
    pub target: u64,
    lists: Vec<Arc<MaskList>>,
    groups: Vec<Files>,
}

impl File {
    fn of(input: &Input, lists: &mut Vec<Arc<MaskList>>) -> Self {
        let mut position = |list: &Arc<MaskList>| {
            lists.iter().rposition(|known| Arc::ptr_eq(known, list)).unwrap_or_else(|| {
                lists.push(list.clone());
                lists.len() - 1
            })
        };
        let spelled = |value: &PartitionValue| match value {
            PartitionValue::Null => Value::Null,
            PartitionValue::Number(number) => Value::Number(Spelled::of(number.to_string())),
            PartitionValue::Bytes(bytes) => Value::Bytes(Spelled::of(bytes)),
        };
        Self {
            uri: input.uri.clone(),
            size: input.size,
            rows: input.rows,
            partition: input.partition,
            masks: input.masks.listed.clone(),
            shared_masks: input.masks.shared.iter().map(|(list, count)| (position(list), *count)).collect(),
            constants: input
                .constants
                .iter()
                .map(|(name, own)| (name.clone(), own.as_ref().map(Spelled::of)))
                .collect(),
            partition_values: input.partition_values.iter().map(|(id, value)| (*id, spelled(value))).collect(),
            first_row_id: input.first_row_id,
            row_version: input.row_version,
        }
    }

    fn input(self, lists: &[Arc<MaskList>]) -> Option<Arc<Input>> {
        let mut masks = Masks::from_iter(self.masks);
        for (list, count) in self.shared_masks {
            masks.share(lists.get(list)?, count);
        }
        let constant = |(name, value): (String, Option<Spelled>)| match value {
            Some(value) => Some((name, Some(value.text()?))),
            None => Some((name, None)),
        };
        let partition_value = |(id, value)| match value {
            Value::Null => Some((id, PartitionValue::Null)),
            Value::Number(number) => Some((id, PartitionValue::Number(number.text()?.parse().ok()?))),
            Value::Bytes(bytes) => Some((id, PartitionValue::Bytes(bytes.bytes()?))),
        };
        Some(Arc::new(Input {
            uri: self.uri,
            size: self.size,
            rows: self.rows,
            partition: self.partition,
            masks,
            constants: self.constants.into_iter().map(constant).collect::<Option<_>>()?,
            partition_values: self.partition_values.into_iter().map(partition_value).collect::<Option<_>>()?,
            first_row_id: self.first_row_id,
            row_version: self.row_version,
            ..Input::default()
        }))
    }
}

impl WorkOrder {
    pub fn of(groups: &[Group], target: u64) -> Self {
        let mut lists = Vec::new();
        let files = |group: &Group| Files {
            files: group.inputs.iter().map(|input| File::of(input, &mut lists)).collect(),
            merges: group.merges,
            protection: group.protection.clone(),
            touched: group.touched.clone(),
        };
        Self { target, groups: groups.iter().map(files).collect(), lists }
    }

    pub fn groups(self) -> Result<Vec<Group>> {
        let group = |Files { files, merges, protection, touched }| {
            let inputs = files.into_iter().map(|file| file.input(&self.lists)).collect::<Option<_>>()?;
            Some(Group { inputs, merges, protection, touched })
        };
        let groups = self.groups.into_iter().map(group).collect::<Option<_>>();
        groups.ok_or_else(|| Error::unreadable("a task", "a partition's value cannot be read back"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_input_comes_back_as_it_was() {
        let delete = |n| Arc::new(Mask::Equality { uri: format!("e{n}"), size: 1, rows: 2, ids: vec![1], sequence: n });
        let mut masks = Masks::from_iter([Arc::new(Mask::Inline { bytes: vec![1, 2], rows: 1 })]);
        masks.share(&Arc::new(MaskList::from(vec![delete(3), delete(2), delete(1)])), 2);
        let values = [PartitionValue::Null, PartitionValue::Number(-7), PartitionValue::Bytes(b"\xff/~%41".to_vec())];
        let input = Input {
            uri: "s3://b/t/f".into(),
            size: 5,
            rows: Some(3),
            partition: u128::MAX,
            masks,
            constants: vec![("a".into(), Some("x=y/ ü+".into())), ("b".into(), None)],
            partition_values: (1..).zip(values).collect(),
            first_row_id: Some(8),
            row_version: Some(9),
            ..Input::default()
        };
        let stored =
            serde_json::to_string(&WorkOrder::of(&[Group::of(vec![Arc::new(input.clone())], true)], 1)).unwrap();

        let groups = serde_json::from_str::<WorkOrder>(&stored).unwrap().groups().unwrap();

        assert_eq!(format!("{:?}", groups[0].inputs), format!("{:?}", [input]));
    }
}
