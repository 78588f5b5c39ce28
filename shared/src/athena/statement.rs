//! The statements that we send. The database travels beside a statement, never in it.

use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{Span, Timestamp};
use lakesweep_core::Refusal;
use lakesweep_core::dating::{Clock, ColumnType};
use lakesweep_iceberg::{Dating, Grain, VACUUM_AGE, VACUUM_KEEP};

pub const DELETE_THRESHOLD: &str = "optimize_rewrite_delete_file_threshold";

fn quoted(dating: &Dating) -> String {
    dating.name.split('.').map(|name| format!("\"{}\"", name.replace('"', "\"\""))).collect::<Vec<_>>().join(".")
}

/// The microseconds in one unit of a date or timestamp column.
fn unit(dating: &Dating) -> i64 {
    if dating.kind == ColumnType::Date { 86_400_000_000 } else { 1 }
}

fn time(dating: &Dating, value: i64) -> Result<DateTime, Refusal> {
    let instant = value.checked_mul(unit(dating)).and_then(|micros| Timestamp::from_microsecond(micros).ok());
    instant
        .map(|instant| Offset::UTC.to_datetime(instant))
        .ok_or_else(|| Refusal::NotForAthena("its cutoff is out of range".into()))
}

fn literal(dating: &Dating, value: i64) -> Result<String, Refusal> {
    Ok(match dating.kind {
        ColumnType::Date => format!("DATE '{}'", time(dating, value)?.date()),
        ColumnType::Timestamp(_, clock) => format!(
            "TIMESTAMP '{}{}'",
            time(dating, value)?.strftime("%F %T%.f"),
            if clock == Clock::Utc { " UTC" } else { "" }
        ),
        _ => value.to_string(),
    })
}

/// Athena takes a condition in `OPTIMIZE` only if whole partitions meet it.
fn boundary(dating: &Dating) -> Result<i64, Refusal> {
    let Some(grain) = dating.grain.filter(|grain| *grain != Grain::Value) else { return Ok(dating.first_kept) };
    let last_old = time(dating, dating.first_kept - 1)?;
    let (start, length) = match grain {
        Grain::Year => (last_old.first_of_year().start_of_day(), Span::new().years(1)),
        Grain::Month => (last_old.first_of_month().start_of_day(), Span::new().months(1)),
        Grain::Day => (last_old.start_of_day(), Span::new().days(1)),
        Grain::Hour | Grain::Value => (last_old.date().at(last_old.hour(), 0, 0, 0), Span::new().hours(1)),
    };
    let next = start.checked_add(length).and_then(|next| Offset::UTC.to_timestamp(next));
    next.map(|next| next.as_microsecond() / unit(dating))
        .map_err(|_| Refusal::NotForAthena("its cutoff is out of range".into()))
}

/// The words that Athena reserves, in DDL or in queries.
const RESERVED: &str = "all alter and array as authorization between bigint binary boolean both by case cashe cast char \
    column commit conf constraint create cross cube current current_catalog current_date current_path current_schema \
    current_time current_timestamp current_user cursor database date dayofweek deallocate decimal delete describe \
    distinct div double drop else end escape except exchange execute exists extended external extract false fetch first \
    float floor following for foreign from full function grant group grouping having if import in inner insert int \
    integer intersect interval into is join json_array json_exists json_object json_query json_table json_value last \
    lateral left less like listagg local localtime localtimestamp macro map more natural none normalize not null numeric \
    of on only or order out outer over partialscan partition percent preceding precision prepare preserve primary \
    procedure range reads recursive reduce references regexp revoke right rlike rollback rollup row rows select set skip \
    smallint start table tablesample then time timestamp to transform trigger trim true truncate uescape unbounded union \
    uniquejoin unnest update user using utc_timestamp values varchar views when where window with";

/// A table's name: bare if it can be, since that is all that Athena documents for every statement, or in backticks.
pub struct Name(String);

impl Name {
    pub fn new(table: &str) -> Result<Self, Refusal> {
        if table.is_empty() || !table.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-')) {
            return Err(Refusal::NotForAthena("its name has characters that Athena cannot be trusted to quote".into()));
        }
        let is_plain = table.starts_with(|c: char| c.is_ascii_alphabetic())
            && !table.contains('-')
            && !RESERVED.split(' ').any(|word| word.eq_ignore_ascii_case(table));
        Ok(Self(if is_plain { table.to_owned() } else { format!("`{table}`") }))
    }

    pub fn set_properties(&self, age_seconds: i64, keep_last: i64) -> String {
        format!(
            "ALTER TABLE {} SET TBLPROPERTIES ('{VACUUM_AGE}'='{age_seconds}', '{VACUUM_KEEP}'='{keep_last}')",
            self.0
        )
    }

    /// `DELETE` takes double quotes, and no backticks.
    pub fn delete(&self, dating: &Dating) -> Result<String, Refusal> {
        let column = quoted(dating);
        Ok(format!(
            "DELETE FROM {} WHERE {column} IS NOT NULL AND {column} < {}",
            self.0.replace('`', "\""),
            literal(dating, dating.first_kept)?
        ))
    }

    /// By default `OPTIMIZE` leaves a file alone that has only one delete file.
    pub fn fold_every_delete(&self) -> String {
        format!("ALTER TABLE {} SET TBLPROPERTIES ('{DELETE_THRESHOLD}'='1')", self.0)
    }

    /// With a column, only the partitions on one side of the first boundary at or after its cutoff.
    pub fn optimize(&self, scope: Option<(&Dating, &str)>) -> Result<String, Refusal> {
        let condition = scope.map(|(dating, side)| {
            Ok::<_, Refusal>(format!(" WHERE {} {side} {}", quoted(dating), literal(dating, boundary(dating)?)?))
        });
        Ok(format!("OPTIMIZE {} REWRITE DATA USING BIN_PACK{}", self.0, condition.transpose()?.unwrap_or_default()))
    }

    pub fn vacuum(&self) -> String {
        format!("VACUUM {}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::Name;

    #[test]
    fn a_name_is_quoted_or_refused() {
        for name in ["_t", "order", "2024-events"] {
            assert_eq!(Name::new(name).unwrap().vacuum(), format!("VACUUM `{name}`"));
        }
        for name in ["", "a`b", "a.b", "a b", "t; DROP TABLE u", "a\"b", "é"] {
            assert!(Name::new(name).is_err(), "{name}");
        }
    }
}
