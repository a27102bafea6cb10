//! Whether the cloud would allow each change that the config can lead to.

use super::access::{Access, Answer};
use super::findings::{Findings, Status, Topic};
use crate::acquire::search::Search;
use crate::acquire::{Next, new_volume};
use crate::address::{self, Seen, Wanted};
use crate::cloud::{Change, Cloud, CloudError, Fault, Provider, Standing, Volume};
use crate::config::VolumeSpec;
use crate::disk::FormatPolicy;
use crate::error::Exit;
use crate::identity::VolumeId;
use crate::state::tags::FORMAT_TAG;

/// The permissions on an existing volume. `volume` is one that the selector matches.
pub(crate) fn check(
    access: &Access<'_>,
    spec: &VolumeSpec,
    volume: Option<&Volume>,
    findings: &mut Findings,
) {
    let made_up = VolumeId::new(access.cloud().profile().unused_volume_id);
    let (id, name, subject) = match volume {
        Some(volume) => (&volume.id, volume.id.as_str(), Subject::Real),
        None => (&made_up, "a volume", Subject::MadeUp),
    };
    let instance = &access.node.id;
    let mut trial = Trial {
        subject,
        ..Trial::new(access, findings)
    };
    if !spec.selector.no_attach {
        trial.run(
            Change::Attach {
                volume: id,
                instance,
            },
            &format!("attach {name}"),
            Need::Required,
        );
        let need = if spec.detach_on_failure || access.has_terminate_hook() {
            Need::Required
        } else {
            Need::Optional("up does without that, but down needs it")
        };
        trial.run(
            Change::Detach {
                volume: id,
                instance,
            },
            &format!("detach {name}"),
            need,
        );
        if let Some(right) = access.cloud().profile().untried_right {
            trial.leave_unchecked(right, "only an attach shows");
        }
    }
    if let Some(volume) = volume.filter(|_| access.has_terminate_hook()) {
        trial.try_releases(spec, volume);
    }
    if spec.disk.format == FormatPolicy::Tagged {
        let change = Change::RemoveTag {
            volume: id,
            key: FORMAT_TAG,
        };
        trial.run(
            change,
            &format!("remove the tag {FORMAT_TAG} from {name}"),
            Need::Required,
        );
    }
    if let Some(key) = volume
        .and_then(|volume| volume.kms_key.as_ref())
        .or(spec.options.kms_key.as_ref())
    {
        findings.unchecked(
            Topic::Permission,
            format!("whether it may use the KMS key {key}: only an attach shows"),
        );
    }
}

/// `next` is what `up` would do first, if that is known.
pub(crate) fn check_create(
    access: &Access<'_>,
    spec: &VolumeSpec,
    search: &Search<'_>,
    next: Option<&Next>,
    findings: &mut Findings,
) {
    if !access.can_list() {
        return findings.unchecked(
            Topic::Permission,
            "whether it may create a volume: the cloud is silent",
        );
    }
    let would_create = next == Some(&Next::Create);
    let slot = if spec.selector.pool { Some(0) } else { None };
    let mut request = match new_volume::request(access.cloud(), spec, search, slot) {
        Ok(request) => request,
        // While the volume exists, nothing has to be restored.
        Err(error) if !would_create && error.exit == Exit::NoMatch => {
            return findings.problem(Topic::Volume, Status::Warning, error);
        }
        Err(error) => return findings.fail(Topic::Volume, error),
    };
    request.token = format!("volinit-check-{:016x}", fastrand::u64(..));
    Trial::new(access, findings).run(
        Change::Create(&request),
        "create the volume, with its tags",
        Need::Required,
    );
    if would_create {
        let what = "whether it may mark a new volume as used, and delete one that lost a race: that takes a new volume";
        findings.unchecked(Topic::Permission, what);
    }
}

/// How each address stands, and whether it could be pointed here. The prediction has refused those that could not.
pub(crate) fn check_addresses(cloud: Cloud<'_>, all: &[Seen], findings: &mut Findings) {
    for (address, seen) in all {
        if let (Standing::Here, Some(objection)) = (&seen.standing, &seen.objection) {
            let subject = format!("a replacement would refuse {address}");
            findings.fail(Topic::Address, objection.clone().at(subject));
        }
        match seen.standing {
            Standing::Here => findings.ok(Topic::Address, format!("{address} leads here")),
            Standing::Free => findings.ok(Topic::Address, format!("up would point {address} here")),
            _ => continue,
        }
        let change = Change::PointHere { address, seen };
        let tried = cloud.if_possible().call(|provider, deadline| {
            let permissions = provider.permissions()?;
            if !permissions.sign_in(deadline)?.has_dry_run {
                return Err(CloudError::no_dry_run());
            }
            permissions.dry_run(change, deadline)
        });
        match tried {
            Ok(()) => findings.ok(Topic::Permission, format!("may point {address} here")),
            Err(error) if error.fault() == Fault::Denied => findings.fail(Topic::Permission, error),
            Err(error) => findings.unchecked(
                Topic::Permission,
                format!("whether it may point {address} here: {}", error.summary()),
            ),
        }
    }
}

/// What a dry run is tried on.
#[derive(Clone, Copy)]
enum Subject {
    Real,
    /// An ID that no volume has. Only a policy without tag conditions allows a change to it.
    MadeUp,
}

/// Whether a denial fails the check.
#[derive(Clone, Copy)]
pub(super) enum Need {
    Required,
    /// It does not, for this reason.
    Optional(&'static str),
}

/// Dry runs on one subject.
pub(super) struct Trial<'a> {
    access: &'a Access<'a>,
    findings: &'a mut Findings,
    subject: Subject,
    /// Set for another region than this node's.
    region: Option<&'a dyn Provider>,
}

impl<'a> Trial<'a> {
    pub(super) fn new(access: &'a Access<'a>, findings: &'a mut Findings) -> Self {
        Self {
            access,
            findings,
            subject: Subject::Real,
            region: None,
        }
    }

    pub(super) fn in_region(self, region: Option<&'a dyn Provider>) -> Self {
        Self { region, ..self }
    }

    /// What `group leave` does to the addresses. [`check_addresses`] reports those that cannot be seen.
    fn try_releases(&mut self, spec: &VolumeSpec, volume: &Volume) {
        let Ok(Some(wanted)) = Wanted::to_release(&spec.addresses, volume) else {
            return;
        };
        for (address, seen) in &address::survey(self.access.cloud(), &wanted).unwrap_or_default() {
            let what = format!("release {address}");
            if seen.standing == Standing::Here {
                self.run(Change::Release { address, seen }, &what, Need::Required);
            } else {
                self.leave_unchecked(&what, "run this again once it leads here");
            }
        }
    }

    /// Reports nothing.
    pub(super) fn is_denied(&self, change: Change<'_>) -> bool {
        let answer = self
            .access
            .ask(|own, deadline| own.permissions()?.dry_run(change, deadline));
        matches!(answer, Answer::Failed(error) if error.fault() == Fault::Denied)
    }

    pub(super) fn run(&mut self, change: Change<'_>, what: &str, need: Need) {
        if !self.access.has_dry_run {
            return self.leave_unchecked(what, "this provider has no dry run");
        }
        match self.access.ask(|own, deadline| {
            self.region
                .unwrap_or(own)
                .permissions()?
                .dry_run(change, deadline)
        }) {
            Answer::Yes => self.findings.ok(Topic::Permission, format!("may {what}")),
            Answer::Failed(error) => self.judge_failure(error, change, what, need),
            Answer::NotAsked => self.leave_unchecked(what, "the cloud is silent"),
        }
    }

    fn judge_failure(&mut self, error: CloudError, change: Change<'_>, what: &str, need: Need) {
        match (error.fault(), self.subject, need) {
            _ if error.is_untried() => self.leave_unchecked(what, error.message()),
            (Fault::Transient | Fault::Throttled, ..)
            | (Fault::Denied, Subject::Real, Need::Required) => {
                self.findings.fail(Topic::Permission, error);
            }
            (Fault::Denied, Subject::Real, Need::Optional(why)) => self
                .findings
                .ok(Topic::Permission, format!("may not {what}; {why}")),
            (Fault::Denied, Subject::MadeUp, Need::Required) => {
                let doubt = format!(
                    "there is no volume to try yet, and a made-up ID gets {}",
                    error.summary()
                );
                let fix = "That is right under a tag condition; otherwise compare with volinit iam-policy";
                self.findings.warn(Topic::Permission, doubt, fix);
            }
            (_, Subject::MadeUp, _) => {
                self.leave_unchecked(
                    what,
                    &format!(
                        "there is none to try it on, and a made-up ID gets {}",
                        error.code()
                    ),
                );
            }
            _ if matches!(change, Change::Create(_)) => self.findings.fail(Topic::Volume, error),
            // The cloud may look at the volume's state before it looks at the policy.
            _ => self.leave_unchecked(what, &error.summary()),
        }
    }

    pub(super) fn leave_unchecked(&mut self, what: &str, obstacle: &str) {
        self.findings.unchecked(
            Topic::Permission,
            format!("whether it may {what}: {obstacle}"),
        );
    }
}
