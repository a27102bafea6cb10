//! A failed cloud call, sorted by what the caller can do about it.

use std::fmt::{self, Display};

use crate::error::{Error, Exit};

pub type CloudResult<T> = Result<T, CloudError>;

/// Replies are other people's text: the log takes only so much of one.
const MAX_MESSAGE_CHARS: usize = 600;
const MAX_APPENDIX_CHARS: usize = 4000;
const UNTRIED: &str = "no dry run";

/// What a failed call means for its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// May pass, and the call may have taken effect: a 5xx, a reset, late metadata.
    Transient,
    /// Will pass, and the call had no effect.
    Throttled,
    /// A missing permission. New ones take a moment to spread.
    Denied,
    NotFound,
    /// The volume or instance is not in a state for this, such as attached elsewhere.
    Conflict,
    /// The idempotency token made a volume that has since been deleted.
    TokenSpent,
    /// The idempotency token was used before, and its volume may still exist.
    TokenMismatch,
    /// The user's settings are wrong, and nothing was sent.
    Usage,
    /// Will not pass by itself.
    Rejected,
}

/// `None` if a zone does not answer, which is not worth a wait.
pub(crate) fn unless_silent<T>(answer: CloudResult<T>) -> CloudResult<Option<T>> {
    match answer {
        Err(error) if error.0.is_of_silent_zone => Ok(None),
        answer => answer.map(Some),
    }
}

/// A failed call, with the cloud's own code and message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CloudError(Box<Details>);

/// Boxed, so that a result stays small.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    fault: Fault,
    action: String,
    message: String,
    code: Option<String>,
    request_id: Option<String>,
    fix: Option<String>,
    /// What only the final error shows, since it is long and differs at each try.
    appendix: Option<String>,
    proves_attachment: bool,
    is_lasting: bool,
    is_of_silent_zone: bool,
}

impl CloudError {
    /// `action` is what was tried, in the cloud's name for it where it has one.
    pub fn new(fault: Fault, action: impl Into<String>, message: impl Display) -> Self {
        let message = shortened(message.to_string(), MAX_MESSAGE_CHARS);
        Self(Box::new(Details {
            fault,
            action: action.into(),
            message,
            code: None,
            request_id: None,
            fix: None,
            appendix: None,
            proves_attachment: false,
            is_lasting: false,
            is_of_silent_zone: false,
        }))
    }

    pub fn transient(action: impl Into<String>, message: impl Display) -> Self {
        Self::new(Fault::Transient, action, message)
    }

    pub fn rejected(action: impl Into<String>, message: impl Display) -> Self {
        Self::new(Fault::Rejected, action, message)
    }

    pub fn usage(action: impl Into<String>, message: impl Display) -> Self {
        Self::new(Fault::Usage, action, message)
    }

    #[must_use]
    pub fn with_code(mut self, code: impl Into<String>, request_id: Option<String>) -> Self {
        self.0.code = Some(code.into());
        self.0.request_id = request_id;
        self
    }

    #[must_use]
    pub fn with_fix(mut self, fix: impl Into<String>) -> Self {
        self.0.fix = Some(fix.into());
        self
    }

    #[must_use]
    pub fn with_appendix(mut self, appendix: String) -> Self {
        self.0.appendix = Some(shortened(appendix, MAX_APPENDIX_CHARS));
        self
    }

    #[must_use]
    pub fn with_fault(mut self, fault: Fault) -> Self {
        self.0.fault = fault;
        self
    }

    /// Marks a conflict that the cloud gives only for a volume that exists and is attached.
    #[must_use]
    pub fn proving_attachment(mut self) -> Self {
        self.0.proves_attachment = true;
        self
    }

    /// Marks a denial that lies in the credential itself, so that no wait can end it.
    #[must_use]
    pub fn lasting(mut self) -> Self {
        self.0.is_lasting = true;
        self
    }

    /// Marks a failure whose only cause is that some zone does not answer.
    #[must_use]
    pub fn of_silent_zone(mut self) -> Self {
        self.0.is_of_silent_zone = true;
        self
    }

    pub fn from_settings(action: &str, error: Error) -> Self {
        let (what, fix) = error.into_parts();
        let mut converted = Self::new(Fault::Usage, action, what);
        converted.0.fix = fix;
        converted
    }

    /// For a part of [`super::Provider`] that a cloud does not have.
    pub fn unsupported(action: &str, why: &str) -> Self {
        Self::new(Fault::Usage, action, why)
    }

    pub fn no_api() -> Self {
        Self::unsupported(
            "the provider",
            "this needs the cloud's API, which volinit does not use",
        )
        .with_fix("Attach the disk with the cloud's own tools, and give --id NAME --no-attach")
    }

    pub fn no_groups() -> Self {
        Self::unsupported("group", "only AWS has Auto Scaling groups")
    }

    pub fn no_addresses() -> Self {
        Self::unsupported(
            "addresses",
            "only AWS has dns-name, interface-tag, elastic-ip-tag and target-group",
        )
        .with_fix("Remove those settings")
    }

    pub fn no_safekeeping() -> Self {
        Self::unsupported("backup", "only AWS has lock and copy-to")
            .with_fix("Remove those settings")
    }

    pub fn no_operations() -> Self {
        Self::unsupported("operation", "this provider has none")
    }

    pub fn no_snapshots() -> Self {
        Self::unsupported("snapshot", "this cloud has no snapshots of volumes").with_fix(
            "Back up from inside the machine. To change zone, copy the files to a new volume",
        )
    }

    pub fn no_dry_run() -> Self {
        Self::unsupported("dry run", "this provider has none")
    }

    /// For a dry run that could not be made, which says nothing against the change.
    pub fn untried(why: impl Display) -> Self {
        Self::rejected(UNTRIED, why)
    }

    pub fn is_untried(&self) -> bool {
        self.0.action == UNTRIED
    }

    pub fn proves_attachment(&self) -> bool {
        self.0.proves_attachment
    }

    pub fn is_lasting(&self) -> bool {
        self.0.is_lasting
    }

    pub fn fault(&self) -> Fault {
        self.0.fault
    }

    /// Whether the same call may work a moment later.
    pub fn may_pass(&self) -> bool {
        matches!(self.fault(), Fault::Transient | Fault::Throttled)
    }

    pub fn code(&self) -> &str {
        self.0.code.as_deref().unwrap_or_default()
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Without the request ID, so that the same trouble reads the same each time.
    pub fn summary(&self) -> String {
        match &self.0.code {
            Some(code) => format!("{}: {code}: {}", self.0.action, self.0.message),
            None => format!("{}: {}", self.0.action, self.0.message),
        }
    }
}

fn shortened(mut text: String, limit: usize) -> String {
    if let Some((end, _)) = text.char_indices().nth(limit) {
        text.replace_range(end.., " [...]");
    }
    text
}

impl Display for CloudError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary())?;
        match &self.0.request_id {
            Some(id) => write!(f, " (request {id})"),
            None => Ok(()),
        }
    }
}

impl From<CloudError> for Error {
    fn from(cause: CloudError) -> Self {
        let exit = match cause.fault() {
            Fault::Usage => Exit::Usage,
            Fault::Conflict => Exit::Unavailable,
            _ => Exit::Cloud,
        };
        let mut error = Self::new(exit, cause.to_string());
        if let Some(appendix) = &cause.0.appendix {
            error = error.because(appendix);
        }
        match (cause.0.fix, cause.0.fault) {
            (Some(fix), _) => error.fix(fix),
            (None, Fault::Transient | Fault::Throttled) => {
                error.fix("This may pass: run it again, or raise --timeout")
            }
            (None, _) => error,
        }
    }
}
