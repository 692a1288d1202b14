//! Something that a role needs of the server and doesn't have.

use redoferry_common::Error;
use redoferry_queue::Severity;

/// `redoferry check` reports it, and `redoferry check --sql` prints its statements.
pub struct Requirement {
    pub severity: Severity,
    pub cause: String,
    /// What a superuser can run to meet it. Empty if a person must decide.
    pub statements: Vec<String>,
    /// The next step besides those.
    pub advice: String,
}

impl Requirement {
    pub(crate) fn error(cause: String, statements: impl IntoIterator<Item = String>) -> Self {
        Self { severity: Severity::Error, cause, statements: statements.into_iter().collect(), advice: String::new() }
    }

    pub(crate) fn warning(cause: String, advice: &str) -> Self {
        Self { severity: Severity::Warning, cause, statements: Vec::new(), advice: advice.to_owned() }
    }

    pub(crate) fn advising(self, advice: &str) -> Self {
        Self { advice: advice.to_owned(), ..self }
    }

    pub fn to_error(&self) -> Error {
        let steps = self.statements.iter().map(|statement| format!("{statement};")).chain([self.advice.clone()]);
        Error::usage(&self.cause).fix(Vec::from_iter(steps).join(" ").trim())
    }
}

impl From<Error> for Requirement {
    fn from(error: Error) -> Self {
        Self::error(error.message().to_owned(), []).advising(error.next_step().unwrap_or_default())
    }
}
