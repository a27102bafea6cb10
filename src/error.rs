//! The error that reaches the user, and the exit code that goes with it.

use std::fmt::{self, Display};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Scripts depend on these numbers: they never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Other = 1,
    /// Bad arguments or config; nothing was touched.
    Usage = 2,
    NoMatch = 3,
    /// The volume is held elsewhere, or its attachment or device never came.
    Unavailable = 4,
    Cloud = 5,
    /// Refused, to protect data.
    Refused = 6,
    /// mkfs, fsck, mount or unmount failed.
    Disk = 7,
    Ambiguous = 8,
    CommandNotRunnable = 126,
    CommandNotFound = 127,
}

/// A failure as the user sees it: what went wrong, what to do about it, and the exit code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub exit: Exit,
    what: String,
    fix: Option<String>,
}

impl Error {
    pub fn new(exit: Exit, what: impl Into<String>) -> Self {
        Self {
            exit,
            what: what.into(),
            fix: None,
        }
    }

    pub fn usage(what: impl Into<String>) -> Self {
        Self::new(Exit::Usage, what)
    }

    /// Adds what the reader should do about it.
    #[must_use]
    pub fn fix(mut self, fix: impl Into<String>) -> Self {
        self.fix = Some(fix.into());
        self
    }

    #[must_use]
    pub fn with_exit(self, exit: Exit) -> Self {
        Self { exit, ..self }
    }

    #[must_use]
    pub fn because(mut self, cause: impl Display) -> Self {
        self.what = format!("{}: {cause}", self.what);
        self
    }

    /// What went wrong, and the fix.
    pub fn into_parts(self) -> (String, Option<String>) {
        (self.what, self.fix)
    }

    /// Says where it happened, such as a file and line.
    #[must_use]
    pub fn at(mut self, place: impl Display) -> Self {
        self.what = format!("{place}: {}", self.what);
        self
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.fix {
            Some(fix) => write!(f, "{}. {fix}", self.what.trim_end_matches('.')),
            None => f.write_str(&self.what),
        }
    }
}

impl std::error::Error for Error {}

/// Turns another library's error into an [`Error`] that says what was tried.
pub(crate) trait OrExit<T> {
    /// Turns a low-level error into "`action`: cause".
    fn or_exit(self, exit: Exit, action: impl FnOnce() -> String) -> Result<T>;
}

impl<T, E: Display> OrExit<T> for Result<T, E> {
    fn or_exit(self, exit: Exit, action: impl FnOnce() -> String) -> Result<T> {
        self.map_err(|cause| Error::new(exit, format!("{}: {cause}", action())))
    }
}
