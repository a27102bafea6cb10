//! `volinit check`: will the next boot work? It changes nothing, and goes on after a failure.

mod access;
mod findings;
mod hooks;
mod machine;
mod permissions;
pub(crate) mod units;

use self::access::Access;
use self::findings::Status;
pub(crate) use self::findings::{Findings, Topic};
use self::machine::Expected;
use super::shared::guards::{self, Reservations};
use super::shared::machine::require_root;
use super::shared::predict::{Prediction, Sight};
use super::shared::report::Report;
use crate::acquire::{self, Candidates, Located, Next, Purpose, Target, kops};
use crate::address;
use crate::config::{Globals, Nesting, VolumeSpec};
use crate::context::Context;
use crate::disk::FormatPolicy;
use crate::error::{Error, Exit, Result};

pub(crate) fn check(globals: &Globals, specs: &[VolumeSpec]) -> Result<Findings> {
    require_root()?;
    let mut findings = Findings::default();
    let context = Context::new(globals, None)
        .map_err(|error| findings.fail(Topic::Config, error))
        .ok();
    let mut access = None;
    if specs.iter().any(needs_cloud) {
        access = context
            .as_ref()
            .and_then(|context| Access::check(context, &mut findings));
        if access.is_none() {
            findings.unchecked(
                Topic::Permission,
                "no permission was tried: the cloud cannot be asked",
            );
        }
    }

    if let Err(error) = Nesting::of(specs, None) {
        findings.fail(Topic::Config, error);
    }
    let reservations = Reservations::default();
    for spec in specs {
        findings.subject.clone_from(&spec.name);
        findings.judge(Topic::Config, check_config(context.as_ref(), spec));
        let Some(context) = &context else {
            check_without_cloud(None, spec, &mut findings);
            continue;
        };
        findings.with_warnings(Topic::Config, |_| guards::warn_of_settings(context, spec));
        let cloud = access
            .as_ref()
            .map(Access::cloud)
            .unwrap_or(context.cloud());
        let prediction = Prediction {
            context,
            cloud,
            spec,
            reservations: &reservations,
        };
        match &access {
            access if spec.selector.no_attach => {
                check_external(&prediction, access.as_ref(), &mut findings)
            }
            Some(access) if access.can_list() => check_selector(prediction, access, &mut findings),
            access => {
                check_without_cloud(Some(context), spec, &mut findings);
                if let Some(access) = access {
                    permissions::check(access, spec, None, &mut findings);
                }
            }
        }
    }
    findings.subject = None;
    if let Some(access) = &access {
        hooks::check(access, globals, &mut findings);
    }
    machine::check_host(globals, &mut findings);
    Ok(findings)
}

fn needs_cloud(spec: &VolumeSpec) -> bool {
    !spec.selector.no_attach || spec.disk.format == FormatPolicy::Tagged
}

fn check_config(context: Option<&Context>, spec: &VolumeSpec) -> Result<String> {
    spec.require_mount()?;
    if spec.create
        && let Some(context) = context
    {
        context.cloud().check_options(&spec.options)?;
    }
    if let Some(context) = context {
        address::refuse_unsupported(context.cloud(), &spec.addresses)?;
    }
    Ok(format!("the settings for {} are valid", spec.selector))
}

fn check_external(
    prediction: &Prediction<'_>,
    access: Option<&Access<'_>>,
    findings: &mut Findings,
) {
    let located = check_target(prediction, &Target::External, findings);
    if let (Some(access), Some(located)) = (access, located) {
        permissions::check(access, prediction.spec, located.volume.as_ref(), findings);
    }
}

fn check_selector<'a>(
    mut prediction: Prediction<'a>,
    access: &Access<'a>,
    findings: &mut Findings,
) {
    let Prediction { context, spec, .. } = prediction;
    let targets = match ask_the_cloud(context, access, spec) {
        Ok(targets) => targets,
        Err(error) => {
            if error.exit == Exit::Cloud {
                access.note_silence();
            }
            check_unlocated(context, spec, error, findings);
            return permissions::check(access, spec, None, findings);
        }
    };
    for target in &targets {
        let Target::FromCloud(candidates) = target else {
            continue;
        };
        prediction.cloud = context.cloud().for_person();
        let located = check_target(&prediction, target, findings);
        let chosen = located.as_ref().and_then(|located| located.volume.as_ref());
        if let Some(located) = &located {
            check_replacement(spec, candidates, located, findings);
        }
        permissions::check(
            access,
            spec,
            chosen.or(candidates.matches.volumes.first()),
            findings,
        );
        if spec.create && candidates.matches.blocked.is_none() {
            let next = located.as_ref().map(|located| &located.next);
            findings.with_warnings(Topic::Volume, |findings| {
                permissions::check_create(access, spec, &candidates.search, next, findings);
            });
        }
    }
}

fn ask_the_cloud<'a>(
    context: &Context,
    access: &Access<'_>,
    spec: &'a VolumeSpec,
) -> Result<Vec<Target<'a>>> {
    let targets = acquire::discover(context, access.cloud(), spec, Purpose::Inspect)?;
    // The record would carry a reboot, but not a replacement, so it passes nothing here.
    if targets
        .iter()
        .any(|target| matches!(target, Target::FromRecord(_)))
    {
        return Err(Error::new(Exit::Cloud, "the cloud stopped answering")
            .fix("The log says why; run this again"));
    }
    Ok(targets)
}

/// Makes the decisions of a dry run.
fn check_target(
    prediction: &Prediction<'_>,
    target: &Target<'_>,
    findings: &mut Findings,
) -> Option<Located> {
    let Prediction { context, spec, .. } = *prediction;
    let located = match acquire::locate_target(context.cloud(), spec, target) {
        Ok(located) => located,
        Err(error) => {
            check_unlocated(context, spec, error, findings);
            return None;
        }
    };
    let mut report = Report::of(spec, &located);
    findings.subject.clone_from(&report.name);
    let plan = kops::plan_for(spec, located.volume.as_ref(), context.site());
    machine::check(spec, &plan, Expected::of(spec, &located), findings);
    match findings.with_warnings(Topic::Volume, |_| {
        prediction.run(target, &located, &mut report)
    }) {
        Ok(sight) => {
            findings.ok(Topic::Volume, describe(spec, &report));
            if sight == Sight::NotItsFiles {
                findings.unchecked(
                    Topic::Volume,
                    "its layout and owners: they show only once it is mounted",
                );
            }
        }
        Err(error) => findings.fail(Topic::Volume, error),
    }
    permissions::check_addresses(prediction.cloud, &report.addresses, findings);
    if let Some(volume) = &located.volume
        && volume.is_deleted_on_termination()
    {
        let what = format!("{} will be deleted when its instance terminates", volume.id);
        findings.warn(Topic::Volume, what, "Turn off its DeleteOnTermination");
    }
    Some(located)
}

/// The record and the attachment can carry this node past trouble that its successor will meet.
fn check_replacement(
    spec: &VolumeSpec,
    candidates: &Candidates<'_>,
    located: &Located,
    findings: &mut Findings,
) {
    let (Some(own), Next::Use) = (&located.volume, &located.next) else {
        return;
    };
    match acquire::locate_as_replacement(spec, candidates) {
        Ok(Some(_)) if spec.selector.takes_any() => {
            findings.ok(Topic::Replacement, "a new node would find a volume")
        }
        Ok(Some(volume)) if volume.id == own.id => findings.ok(
            Topic::Replacement,
            format!("a new node would take {}", own.id),
        ),
        Ok(_) => findings.warn(
            Topic::Replacement,
            format!("a new node would take another volume than {}", own.id),
            "Compare the matches with volinit volume list, and take the tags off the others",
        ),
        Err(error) => findings.problem(
            Topic::Replacement,
            Status::Warning,
            error.at("a new node would fail"),
        ),
    }
}

fn describe(spec: &VolumeSpec, report: &Report) -> String {
    let found = match (&report.volume, &report.device) {
        (Some(volume), Some(device)) => {
            format!("{} is attached as {}", volume.id, device.display())
        }
        (Some(volume), None) => format!("{} in {} is {}", volume.id, volume.zone, volume.status),
        (None, _) => format!("nothing matches {} yet", spec.selector),
    };
    match report.planned.as_slice() {
        [] => format!("{found}, and mounted"),
        steps => format!("{found}; up would {}", steps.join(", ")),
    }
}

fn check_unlocated(context: &Context, spec: &VolumeSpec, error: Error, findings: &mut Findings) {
    findings.fail(Topic::Volume, error);
    let device = acquire::remembered(context, spec, None)
        .pop()
        .map(|one| one.device);
    machine::check(
        spec,
        &spec.disk,
        Expected::unknown(device.as_ref()),
        findings,
    );
}

fn check_without_cloud(context: Option<&Context>, spec: &VolumeSpec, findings: &mut Findings) {
    let mut what = format!("what {} matches: the cloud cannot be asked", spec.selector);
    let remembered = context.and_then(|context| acquire::remembered(context, spec, None).pop());
    if let Some(one) = &remembered {
        what += &format!(
            ". A reboot would mount {} from this node's record; a replacement would not",
            one.record.volume
        );
    }
    findings.unchecked(Topic::Volume, what);
    let device = remembered.map(|one| one.device);
    machine::check(
        spec,
        &spec.disk,
        Expected::unknown(device.as_ref()),
        findings,
    );
}
