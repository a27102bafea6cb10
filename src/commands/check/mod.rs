//! `volinit check`: will the next boot work? It changes nothing, and goes on after a failure.

mod access;
mod findings;
mod machine;
mod permissions;

use self::access::Access;
pub(crate) use self::findings::Findings;
use self::findings::Topic;
use self::machine::Expected;
use super::shared::machine::require_root;
use super::shared::predict::predict;
use super::shared::report::Report;
use crate::acquire::{self, Candidates, Located, Purpose, Target, kops};
use crate::config::{Globals, VolumeSpec};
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
                "no right was tried: the cloud cannot be asked",
            );
        }
    }

    for spec in specs {
        findings.subject.clone_from(&spec.name);
        findings.judge(Topic::Config, check_config(context.as_ref(), spec));
        match (&context, &access) {
            (Some(context), access) if spec.selector.no_attach => {
                check_external(context, access.as_ref(), spec, &mut findings)
            }
            (Some(context), Some(access)) if access.can_list() => {
                check_selector(context, access, spec, &mut findings)
            }
            (context, access) => {
                check_without_cloud(context.as_ref(), spec, &mut findings);
                if let Some(access) = access {
                    permissions::check(access, spec, None, &mut findings);
                }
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
    if spec.create
        && let Some(context) = context
    {
        context.cloud().check_options(&spec.options)?;
    }
    Ok(format!("the settings for {} are valid", spec.selector))
}

fn check_external(
    context: &Context,
    access: Option<&Access<'_>>,
    spec: &VolumeSpec,
    findings: &mut Findings,
) {
    let all = match acquire::locate(context, context.cloud(), spec) {
        Ok(all) => all,
        Err(error) => return check_unlocated(context, spec, error, findings),
    };
    for located in &all {
        if let Some(access) = access {
            permissions::check(access, spec, located.volume.as_ref(), findings);
        }
        check_located(context, spec, located, findings);
    }
}

fn check_selector(
    context: &Context,
    access: &Access<'_>,
    spec: &VolumeSpec,
    findings: &mut Findings,
) {
    match ask_for_candidates(context, access, spec) {
        Ok(all) => {
            for candidates in &all {
                check_candidates(context, access, spec, candidates, findings);
            }
        }
        Err(error) => {
            if error.exit == Exit::Cloud {
                access.note_silence();
            }
            check_unlocated(context, spec, error, findings);
            permissions::check(access, spec, None, findings);
        }
    }
}

fn ask_for_candidates<'a>(
    context: &Context,
    access: &Access<'_>,
    spec: &'a VolumeSpec,
) -> Result<Vec<Candidates<'a>>> {
    let mut all = Vec::new();
    for target in acquire::discover(context, access.cloud(), spec, Purpose::Inspect)? {
        // The record would carry a reboot, but not a replacement, so it passes nothing here.
        let Target::FromCloud(candidates) = target else {
            return Err(Error::new(Exit::Cloud, "the cloud stopped answering")
                .fix("The log says why; run this again"));
        };
        all.push(*candidates);
    }
    Ok(all)
}

fn check_candidates(
    context: &Context,
    access: &Access<'_>,
    spec: &VolumeSpec,
    candidates: &Candidates<'_>,
    findings: &mut Findings,
) {
    let located = match acquire::locate_among(context.cloud(), spec, candidates) {
        Ok(located) => {
            check_located(context, spec, &located, findings);
            Some(located)
        }
        Err(error) => {
            check_unlocated(context, spec, error, findings);
            None
        }
    };
    let chosen = located.as_ref().and_then(|located| located.volume.as_ref());
    permissions::check(
        access,
        spec,
        chosen.or(candidates.matches.volumes.first()),
        findings,
    );
    if spec.create && candidates.matches.blocked.is_none() {
        let next = located.as_ref().map(|located| &located.next);
        permissions::check_create(access, spec, &candidates.search, next, findings);
    }
}

/// Makes the decisions of a dry run.
fn check_located(context: &Context, spec: &VolumeSpec, located: &Located, findings: &mut Findings) {
    let mut report = Report::of(spec, located);
    findings.subject.clone_from(&report.name);
    let plan = kops::plan_for(spec, located.volume.as_ref(), context.site());
    machine::check(spec, &plan, Expected::of(spec, located), findings);
    match predict(context, spec, located, &mut report) {
        Ok(()) => findings.ok(Topic::Volume, describe(spec, &report)),
        Err(error) => findings.fail(Topic::Volume, error),
    }
    if let Some(volume) = &located.volume
        && volume.is_deleted_on_termination()
    {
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
