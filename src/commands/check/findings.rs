//! What `check` found, for people and for scripts.

use serde_json::{Value, json};

use crate::error::{Error, Exit};
use crate::guards::{self, Subject};
use crate::text::printable;

/// What was checked. Scripts depend on the names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Topic {
    Config,
    Metadata,
    Credentials,
    Permission,
    Quota,
    Volume,
    Tools,
    Kernel,
    Key,
    Owner,
    MountPoint,
    Files,
    NvmeTimeout,
    Replacement,
    Units,
    Address,
    Hooks,
    Backup,
}

impl Topic {
    fn name(self) -> &'static str {
        match self {
            Self::Config => "config",
            Self::Metadata => "metadata",
            Self::Credentials => "credentials",
            Self::Permission => "permission",
            Self::Quota => "quota",
            Self::Volume => "volume",
            Self::Tools => "tools",
            Self::Kernel => "kernel",
            Self::Key => "key",
            Self::Owner => "owner",
            Self::MountPoint => "mount-point",
            Self::Files => "files",
            Self::NvmeTimeout => "nvme-timeout",
            Self::Replacement => "replacement",
            Self::Units => "units",
            Self::Address => "address",
            Self::Hooks => "hooks",
            Self::Backup => "backup",
        }
    }
}

/// How one check came out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    Ok,
    /// There was no way to find out.
    Unchecked,
    /// It may cause trouble, but need not.
    Warning,
    Failed,
}

impl Status {
    fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Unchecked => "unchecked",
            Self::Warning => "warning",
            Self::Failed => "failed",
        }
    }
}

/// One line of the result.
#[derive(PartialEq, Eq)]
struct Finding {
    volume: Option<String>,
    topic: Topic,
    status: Status,
    message: String,
    fix: Option<String>,
}

/// All that was found, in the order of the checks.
#[derive(Default)]
pub(crate) struct Findings {
    all: Vec<Finding>,
    /// The name of the volume that the next findings are about.
    pub subject: Option<String>,
}

impl Findings {
    pub(crate) fn ok(&mut self, topic: Topic, message: impl Into<String>) {
        self.add(topic, Status::Ok, message.into(), None);
    }

    pub(crate) fn unchecked(&mut self, topic: Topic, message: impl Into<String>) {
        self.add(topic, Status::Unchecked, message.into(), None);
    }

    pub(crate) fn warn(
        &mut self,
        topic: Topic,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) {
        self.add(topic, Status::Warning, message.into(), Some(fix.into()));
    }

    pub(crate) fn fail(&mut self, topic: Topic, error: impl Into<Error>) {
        self.problem(topic, Status::Failed, error.into());
    }

    /// Passes with the text of `result`, or fails with its error.
    pub(crate) fn judge(&mut self, topic: Topic, result: Result<String, Error>) {
        match result {
            Ok(message) => self.ok(topic, message),
            Err(error) => self.fail(topic, error),
        }
    }

    /// Lists what the guards of `up` say.
    pub(crate) fn of_guards(&mut self, findings: Vec<(Subject, guards::Finding)>) {
        for (subject, finding) in findings {
            let topic = match subject {
                Subject::Config => Topic::Config,
                Subject::MountPoint => Topic::MountPoint,
                Subject::Volume => Topic::Volume,
            };
            match finding {
                guards::Finding::Unknown(doubt) => self.unchecked(topic, doubt),
                guards::Finding::Warn(warning) => self.problem(topic, Status::Warning, warning),
                guards::Finding::Refuse(refusal) => self.fail(topic, refusal),
            }
        }
    }

    pub(crate) fn problem(&mut self, topic: Topic, status: Status, error: Error) {
        let general = match error.exit {
            Exit::Usage => "Correct that setting",
            _ => "Run volinit check -v to see each request",
        };
        let (message, fix) = error.into_parts();
        self.add(
            topic,
            status,
            message,
            Some(fix.unwrap_or_else(|| general.into())),
        );
    }

    /// Two checks can run into the same trouble, which is then told once.
    fn add(&mut self, topic: Topic, status: Status, message: String, fix: Option<String>) {
        let is_repeat = self.all.iter().any(|old| {
            old.volume == self.subject && old.status == status && old.message == message
        });
        if !is_repeat {
            self.all.push(Finding {
                volume: self.subject.clone(),
                topic,
                status,
                message,
                fix,
            });
        }
    }

    /// The exit code, if any check failed.
    pub(crate) fn failure(&self) -> Option<Exit> {
        if self
            .with_status(Status::Failed)
            .any(|finding| finding.topic == Topic::Config)
        {
            return Some(Exit::Usage);
        }
        self.with_status(Status::Failed).next().map(|_| Exit::Other)
    }

    fn with_status(&self, status: Status) -> impl Iterator<Item = &Finding> {
        self.all
            .iter()
            .filter(move |finding| finding.status == status)
    }

    pub(crate) fn to_json(&self) -> Value {
        self.all.iter().map(Finding::to_json).collect()
    }

    /// Every finding, with what is wrong first, and how many there are of each status.
    pub(crate) fn to_text(&self) -> String {
        let statuses = [
            Status::Ok,
            Status::Unchecked,
            Status::Warning,
            Status::Failed,
        ];
        let counts = statuses
            .map(|status| format!("{} {}", self.with_status(status).count(), status.name()));
        let worst_first = statuses
            .iter()
            .rev()
            .flat_map(|status| self.with_status(*status));
        let mut lines: Vec<_> = worst_first.map(Finding::to_text).collect();
        lines.push(counts.join(", "));
        lines.join("\n")
    }

    /// Only the warnings and failures.
    pub(crate) fn problems_to_text(&self) -> String {
        let problems = self.all.iter().filter(|finding| finding.fix.is_some());
        problems
            .map(Finding::to_text)
            .collect::<Vec<_>>()
            .join("\n")
    }
}

impl Finding {
    fn to_json(&self) -> Value {
        json!({
            "name": self.volume,
            "check": self.topic.name(),
            "status": self.status.name(),
            "message": self.message,
            "fix": self.fix,
        })
    }

    fn to_text(&self) -> String {
        let mut text = format!("{:9}  {:12}  ", self.status.name(), self.topic.name());
        if let Some(name) = &self.volume {
            text += &format!("{name}: ");
        }
        text += &printable(&self.message);
        if let Some(fix) = &self.fix {
            text += &format!("\n{:25}fix: {}", "", printable(fix));
        }
        text
    }
}
