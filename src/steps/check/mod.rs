//! `volinit check`: will the next boot work? It changes nothing, and goes on after a failure.

mod access;
mod findings;
mod machine;
mod rights;

use self::access::Access;
pub use self::findings::Findings;
use self::findings::Topic;
use self::machine::Expected;
use super::locate::{self, Located, Next};
use super::report::Report;
use super::survey::{Part, Survey, remembered, survey};
use super::{Context, preview};
use crate::cloud::Volume;
use crate::config::{Globals, VolumeSpec};
use crate::disk::FormatPolicy;
use crate::error::{Error, Exit, Result};

pub fn check(globals: &Globals, specs: &[VolumeSpec]) -> Result<Findings> {
    super::require_root()?;
    let mut findings = Findings::default();
    let context = Context::new(globals, None)
        .map_err(|error| findings.fail(Topic::Config, error))
        .ok();
    let is_cloud_needed = specs.iter().any(needs_cloud);
    let access = context
        .as_ref()
        .filter(|_| is_cloud_needed)
        .and_then(|it| Access::check(it, &mut findings));
    if is_cloud_needed && access.is_none() {
        findings.unchecked(
            Topic::Permission,
            "no right was tried: the cloud cannot be asked",
        );
    }
    for spec in specs {
        findings.subject.clone_from(&spec.name);
        findings.judge(Topic::Config, check_config(context.as_ref(), spec));
        match (&context, access.as_ref()) {
            (Some(context), access) if spec.selector.no_attach => {
                by_id(context, access, spec, &mut findings)
            }
            (Some(context), Some(access)) if access.can_list() => {
                by_selector(context, access, spec, &mut findings)
            }
            (context, access) => {
                without_cloud(context.as_ref(), spec, &mut findings);
                access
                    .iter()
                    .for_each(|access| rights::check(access, spec, None, &mut findings));
            }
        }
    }
    findings.subject = None;
    machine::check_host(globals, &mut findings);
    Ok(findings)
}

fn needs_cloud(spec: &VolumeSpec) -> bool {
    !spec.selector.no_attach || spec.disk.format == FormatPolicy::Tagged
}

fn check_config(context: Option<&Context>, spec: &VolumeSpec) -> Result<String> {
    spec.require_mount()?;
    if let Some(context) = context.filter(|_| spec.create) {
        context.provider.check_options(&spec.options)?;
    }
    Ok(format!("the settings for {} are valid", spec.selector))
}

fn by_id(
    context: &Context,
    access: Option<&Access<'_>>,
    spec: &VolumeSpec,
    findings: &mut Findings,
) {
    match locate::locate(context, context.cloud(), spec) {
        Ok(all) => all.into_iter().for_each(|located| {
            access.iter().for_each(|access| {
                rights::check(access, spec, located.report.volume.as_ref(), findings)
            });
            inspect(context, spec, located, findings);
        }),
        Err(error) => unlocated(context, spec, error, findings),
    }
}

fn by_selector(context: &Context, access: &Access<'_>, spec: &VolumeSpec, findings: &mut Findings) {
    let parts = match survey(context, access.cloud(), spec, false) {
        Ok(Survey::Answered(parts)) => Ok(parts),
        // The record would carry a reboot, but not a replacement, so it passes nothing here.
        Ok(Survey::Remembered(_)) => Err(Error::new(Exit::Cloud, "the cloud stopped answering")
            .fix("The log says why; run this again")),
        Err(error) => Err(error),
    };
    match parts {
        Ok(parts) => parts
            .iter()
            .for_each(|part| check_part(context, access, spec, part, findings)),
        Err(error) => {
            access.give_up_if(error.exit == Exit::Cloud);
            unlocated(context, spec, error, findings);
            rights::check(access, spec, None, findings);
        }
    }
}

fn check_part(
    context: &Context,
    access: &Access<'_>,
    spec: &VolumeSpec,
    part: &Part<'_>,
    findings: &mut Findings,
) {
    let located = locate::by_look(context, spec, part);
    let chosen = located
        .as_ref()
        .ok()
        .and_then(|located| located.report.volume.clone());
    let would_create = located
        .as_ref()
        .is_ok_and(|located| matches!(located.next, Next::Create(_)));
    match located {
        Ok(located) => inspect(context, spec, located, findings),
        Err(error) => unlocated(context, spec, error, findings),
    }
    rights::check(
        access,
        spec,
        chosen.as_ref().or(part.look.matches.first()),
        findings,
    );
    if spec.create && part.look.blocked.is_none() {
        rights::check_create(access, spec, &part.search, would_create, findings);
    }
}

/// Makes the decisions of a dry run.
fn inspect(context: &Context, spec: &VolumeSpec, located: Located, findings: &mut Findings) {
    let mut report = located.report.clone();
    findings.subject.clone_from(&report.name);
    let plan = report.place(context.plan(spec));
    machine::check(spec, &plan, Expected::of(spec, &located), findings);
    let planned = preview::plan(context, spec, located, &mut report);
    findings.judge(Topic::Volume, planned.map(|()| describe(spec, &report)));
    let is_doomed = |volume: &&Volume| {
        volume
            .attachments
            .iter()
            .any(|it| it.deleted_on_termination)
    };
    if let Some(volume) = report.volume.as_ref().filter(is_doomed) {
        let what = format!("{} will be deleted when its instance terminates", volume.id);
        findings.warn(Topic::Volume, what, "Turn off its DeleteOnTermination");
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

fn unlocated(context: &Context, spec: &VolumeSpec, error: Error, findings: &mut Findings) {
    findings.fail(Topic::Volume, error);
    let device = remembered(context, spec, None)
        .pop()
        .map(|(_, device)| device);
    machine::check(
        spec,
        &spec.disk,
        Expected::unknown(device.as_ref()),
        findings,
    );
}

fn without_cloud(context: Option<&Context>, spec: &VolumeSpec, findings: &mut Findings) {
    let mut what = format!("what {} matches: the cloud cannot be asked", spec.selector);
    let recorded = context.and_then(|context| remembered(context, spec, None).pop());
    if let Some((record, _)) = &recorded {
        what += &format!(
            ". A reboot would mount {} from this node's record; a replacement would not",
            record.volume
        );
    }
    findings.unchecked(Topic::Volume, what);
    machine::check(
        spec,
        &spec.disk,
        Expected::unknown(recorded.as_ref().map(|(_, device)| device)),
        findings,
    );
}
