//! Whether the cloud would allow each change that the config can lead to.

use super::access::Access;
use super::findings::{Findings, Status, Topic};
use crate::cloud::{Change, Fault, Volume};
use crate::config::VolumeSpec;
use crate::disk::FormatPolicy;
use crate::error::Exit;
use crate::steps::FORMAT_TAG;
use crate::steps::claim::{self, Search};

/// Tried where there is no real volume. Only a policy without tag conditions allows it.
const STAND_IN: &str = "vol-00000000000000000";

/// The rights to an existing volume. `volume` is one that the selector matches.
pub fn check(
    access: &Access<'_>,
    spec: &VolumeSpec,
    volume: Option<&Volume>,
    findings: &mut Findings,
) {
    let (id, instance) = (
        volume.map_or(STAND_IN, |volume| &volume.id),
        access.node.id.as_str(),
    );
    let mut trial = Trial {
        access,
        findings,
        is_real: volume.is_some(),
    };
    let it = volume.map_or("a volume", |volume| &volume.id);
    if !spec.selector.no_attach {
        trial.run(
            Change::Attach {
                volume: id,
                instance,
            },
            &format!("attach {it}"),
            None,
        );
        let spared = (!spec.detach_on_failure).then_some("up does without that, but down needs it");
        trial.run(
            Change::Detach {
                volume: id,
                instance,
            },
            &format!("detach {it}"),
            spared,
        );
    }
    if spec.disk.format == FormatPolicy::Tagged {
        let key = FORMAT_TAG.0;
        trial.run(
            Change::RemoveTag { volume: id, key },
            &format!("remove the tag {key} from {it}"),
            None,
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

pub fn check_create(
    access: &Access<'_>,
    spec: &VolumeSpec,
    search: &Search<'_>,
    would_create: bool,
    findings: &mut Findings,
) {
    if !access.can_list() {
        return findings.unchecked(
            Topic::Permission,
            "whether it may create a volume: the cloud is silent",
        );
    }
    let moving = (would_create && !spec.selector.pool)
        .then(|| claim::set_aside(access.cloud(), &search.tags));
    if let Some(wait) = moving.and_then(Result::transpose) {
        findings.fail(
            Topic::Volume,
            wait.map_or_else(|error| error, claim::Wait::into_error),
        );
    }
    let mut request = match claim::request(
        access.cloud(),
        spec,
        search,
        spec.selector.pool.then_some(0),
    ) {
        Ok(request) => request,
        // While the volume exists, nothing has to be restored.
        Err(error) if !would_create && error.exit == Exit::NoMatch => {
            return findings.problem(Topic::Volume, Status::Warning, error);
        }
        Err(error) => return findings.fail(Topic::Volume, error),
    };
    request.token = format!("volinit-check-{:016x}", fastrand::u64(..));
    Trial {
        access,
        findings,
        is_real: true,
    }
    .run(
        Change::Create(&request),
        "create the volume, with its tags",
        None,
    );
    if would_create {
        let what = "whether it may mark a new volume as used, and delete one that lost a race: that takes a new volume";
        findings.unchecked(Topic::Permission, what);
    }
}

struct Trial<'a> {
    access: &'a Access<'a>,
    findings: &'a mut Findings,
    is_real: bool,
}

impl Trial<'_> {
    /// `spared` says why a denial is no failure, if it is none.
    fn run(&mut self, change: Change<'_>, what: &str, spared: Option<&str>) {
        let answer = self.access.rehearses.then(|| {
            self.access
                .ask(|provider, deadline| provider.rehearse(change, deadline))
        });
        let obstacle = match answer {
            None => "this provider has no dry run".into(),
            Some(None) => "the cloud is silent".into(),
            Some(Some(Ok(()))) => {
                return self.findings.ok(Topic::Permission, format!("may {what}"));
            }
            Some(Some(Err(error))) => match (error.fault(), spared) {
                (Fault::Transient | Fault::Throttled, _) => {
                    return self.findings.fail(Topic::Permission, error);
                }
                (Fault::Denied, None) if !self.is_real => {
                    let doubt = format!(
                        "there is no volume to try yet, and a made-up ID gets {}",
                        error.summary()
                    );
                    let fix = "That is right under a tag condition; otherwise compare with volinit iam-policy";
                    return self.findings.warn(Topic::Permission, doubt, fix);
                }
                _ if !self.is_real => format!(
                    "there is none to try it on, and a made-up ID gets {}",
                    error.code()
                ),
                (Fault::Denied, Some(why)) => {
                    return self
                        .findings
                        .ok(Topic::Permission, format!("may not {what}; {why}"));
                }
                (Fault::Denied, None) => return self.findings.fail(Topic::Permission, error),
                _ if matches!(change, Change::Create(_)) => {
                    return self.findings.fail(Topic::Volume, error);
                }
                // The cloud may look at the volume's state before it looks at the policy.
                _ => error.summary(),
            },
        };
        self.findings.unchecked(
            Topic::Permission,
            format!("whether it may {what}: {obstacle}"),
        );
    }
}
