//! The error that reaches the user, and the exit code that goes with it.

use std::fmt::{self, Display};

use crate::accept::Token;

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
    /// Boxed, since each `?` copies the error, and that adds up in the binary.
    words: Box<Words>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Words {
    what: String,
    fix: Option<String>,
    /// Set if a person may overrule it.
    token: Option<Token>,
}

impl Error {
    pub fn new(exit: Exit, what: impl Into<String>) -> Self {
        let words = Box::new(Words {
            what: what.into(),
            fix: None,
            token: None,
        });
        Self { exit, words }
    }

    pub fn usage(what: impl Into<String>) -> Self {
        Self::new(Exit::Usage, what)
    }

    pub fn refused(what: impl Into<String>) -> Self {
        Self::new(Exit::Refused, what)
    }

    /// Lets a person overrule this with `--accept`. See [`Token::of`] for the two arguments.
    #[must_use]
    pub fn unless_accepted(mut self, kind: &str, facts: &[&str]) -> Self {
        self.words.token = Some(Token::of(kind, facts));
        self
    }

    pub fn token(&self) -> Option<Token> {
        self.words.token
    }

    /// What went wrong, without the fix.
    pub fn what(&self) -> &str {
        &self.words.what
    }

    /// What to do about it, which ends with the token if there is one.
    pub fn advice(&self) -> Option<String> {
        let Some(token) = self.words.token else {
            return self.words.fix.clone();
        };
        let overrule = format!("If it is meant, give --accept {token}");
        Some(match &self.words.fix {
            Some(fix) => format!("{fix}. {overrule}"),
            None => overrule,
        })
    }

    /// Adds what the reader should do about it.
    #[must_use]
    pub fn fix(mut self, fix: impl Into<String>) -> Self {
        self.words.fix = Some(fix.into());
        self
    }

    #[must_use]
    pub fn with_exit(self, exit: Exit) -> Self {
        Self { exit, ..self }
    }

    #[must_use]
    pub fn because(mut self, cause: impl Display) -> Self {
        self.words.what = format!("{}: {cause}", self.words.what);
        self
    }

    /// What went wrong, and what to do about it.
    pub fn into_parts(self) -> (String, Option<String>) {
        let advice = self.advice();
        (self.words.what, advice)
    }

    /// Says where it happened, such as a file and line.
    #[must_use]
    pub fn at(mut self, place: impl Display) -> Self {
        self.words.what = format!("{place}: {}", self.words.what);
        self
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.advice() {
            Some(fix) => write!(f, "{}. {fix}", self.words.what.trim_end_matches('.')),
            None => f.write_str(&self.words.what),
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
