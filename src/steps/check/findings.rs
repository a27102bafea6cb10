//! What `check` found, for people and for scripts.

use serde_json::{Value, json};

use crate::error::{Error, Exit};

/// What was checked. Scripts depend on the names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Topic {
    Config,
    Metadata,
    Credentials,
    Permission,
    Volume,
    Tools,
    Kernel,
    Owner,
    MountPoint,
    Files,
    NvmeTimeout,
}

impl Topic {
    fn name(self) -> &'static str {
        match self {
            Self::Config => "config",
            Self::Metadata => "metadata",
            Self::Credentials => "credentials",
            Self::Permission => "permission",
            Self::Volume => "volume",
            Self::Tools => "tools",
            Self::Kernel => "kernel",
            Self::Owner => "owner",
            Self::MountPoint => "mount-point",
            Self::Files => "files",
            Self::NvmeTimeout => "nvme-timeout",
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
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

#[derive(PartialEq, Eq)]
struct Finding {
    volume: Option<String>,
    topic: Topic,
    status: Status,
    message: String,
    fix: Option<String>,
}

#[derive(Default)]
pub struct Findings {
    all: Vec<Finding>,
    /// The name of the volume that the next findings are about.
    pub subject: Option<String>,
}

impl Findings {
    pub fn ok(&mut self, topic: Topic, message: impl Into<String>) {
        self.add(topic, Status::Ok, message.into(), None);
    }

    pub fn unchecked(&mut self, topic: Topic, message: impl Into<String>) {
        self.add(topic, Status::Unchecked, message.into(), None);
    }

    pub fn warn(&mut self, topic: Topic, message: impl Into<String>, fix: impl Into<String>) {
        self.add(topic, Status::Warning, message.into(), Some(fix.into()));
    }

    pub fn fail(&mut self, topic: Topic, error: impl Into<Error>) {
        self.problem(topic, Status::Failed, error.into());
    }

    /// Passes with the text of `result`, or fails with its error.
    pub fn judge(&mut self, topic: Topic, result: Result<String, Error>) {
        match result {
            Ok(message) => self.ok(topic, message),
            Err(error) => self.fail(topic, error),
        }
    }

    pub fn problem(&mut self, topic: Topic, status: Status, error: Error) {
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
        let is_repeat = |old: &Finding| {
            old.volume == self.subject && old.status == status && old.message == message
        };
        if !self.all.iter().any(is_repeat) {
            self.all.push(Finding {
                volume: self.subject.clone(),
                topic,
                status,
                message,
                fix,
            });
        }
    }

    pub fn failure(&self) -> Option<Exit> {
        let mut failed = self
            .all
            .iter()
            .filter(|finding| finding.status == Status::Failed)
            .peekable();
        failed.peek()?;
        Some(if failed.any(|finding| finding.topic == Topic::Config) {
            Exit::Usage
        } else {
            Exit::Other
        })
    }

    pub fn to_json(&self) -> Value {
        let object = |finding: &Finding| {
            let Finding {
                volume,
                topic,
                status,
                message,
                fix,
            } = finding;
            json!({"name": volume, "check": topic.name(), "status": status.name(), "message": message, "fix": fix})
        };
        self.all.iter().map(object).collect()
    }

    /// With `quiet`, only warnings and failures.
    pub fn to_text(&self, quiet: bool) -> String {
        let mut lines = Vec::new();
        for finding in self
            .all
            .iter()
            .filter(|finding| !quiet || finding.fix.is_some())
        {
            let volume = finding
                .volume
                .as_ref()
                .map(|name| format!("{name}: "))
                .unwrap_or_default();
            let (status, topic) = (finding.status.name(), finding.topic.name());
            lines.push(format!(
                "{status:9}  {topic:12}  {volume}{}",
                crate::text::printable(&finding.message)
            ));
            lines.extend(
                finding
                    .fix
                    .iter()
                    .map(|fix| format!("{:25}fix: {}", "", crate::text::printable(fix))),
            );
        }
        let count = |status| {
            self.all
                .iter()
                .filter(|finding| finding.status == status)
                .count()
        };
        let counts = [
            Status::Ok,
            Status::Unchecked,
            Status::Warning,
            Status::Failed,
        ]
        .map(|status| format!("{} {}", count(status), status.name()));
        lines.extend((!quiet).then(|| counts.join(", ")));
        lines.join("\n")
    }
}
