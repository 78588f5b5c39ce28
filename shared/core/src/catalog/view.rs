//! The views that we keep in a catalog.

pub struct ViewDefinition {
    pub of: String,
    pub text: String,
    /// Names, with Hive types.
    pub columns: Vec<(String, String)>,
}

/// Whatever has a view's name now.
pub struct ExistingView {
    /// `None` unless it is a view that we made.
    pub of: Option<String>,
    pub text: String,
    pub version: Option<String>,
}
