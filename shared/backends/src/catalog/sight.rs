//! Which of a catalog's databases and tables are looked at.

use lakesweep_core::policy::Pattern;

#[derive(Clone, Default)]
pub struct Sight {
    pub ignored: Vec<Pattern>,
    /// A database and the start of its tables' names, if all other tables are to be out of sight.
    pub only: Option<(String, String)>,
}

impl Sight {
    pub fn has_database(&self, name: &str) -> bool {
        !self.ignored.iter().any(|pattern| pattern.matches(name))
            && self.only.as_ref().is_none_or(|(database, _)| database == name)
    }

    pub fn has_table(&self, name: &str) -> bool {
        self.only.as_ref().is_none_or(|(_, start)| name.starts_with(start))
    }
}
