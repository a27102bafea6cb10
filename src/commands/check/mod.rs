//! `volinit check`: will the next boot work? It changes nothing, and goes on after a failure.

mod access;
mod backups;
mod findings;
mod hooks;
mod luks;
mod machine;
mod permissions;
mod quota;
mod rehearsal;
pub(crate) mod units;

use self::access::Access;
use self::findings::Status;
pub(crate) use self::findings::{Findings, Topic};
use super::shared::foresight::{Foresight, awaits_outer};
use super::shared::machine::require_root;
use super::shared::report::Report;
use crate::acquire::{self, Candidates, Located, Next, Purpose, Target};
use crate::address;
use crate::commands::shared::variables::key_of;
use crate::config::{Config, Nesting, VolumeSpec};
use crate::context::Context;
use crate::disk::{self, FormatPolicy, Plan, Stack};
use crate::error::{Error, Exit, Result};
use crate::guards::{Company, Finding, Inquiry, Subject};

pub(crate) fn check(config: &Config, specs: &[VolumeSpec]) -> Result<Findings> {
    require_root()?;
    let globals = &config.globals;
    let mut findings = Findings::default();
    let opened = Context::new(globals, None).map_err(|error| findings.fail(Topic::Config, error));
    let has_cloud = opened.is_ok();
    let context = &opened.or_else(|()| Context::without_cloud(globals))?;
    let backup = backups::settings(config, Some(context).filter(|_| has_cloud), &mut findings);
    let mut access = None;
    if specs.iter().any(|spec| needs_cloud(context, spec)) {
        if has_cloud {
            access = Access::check(context, &mut findings);
        }
        if access.is_none() {
            findings.unchecked(
                Topic::Permission,
                "no permission was tried: the cloud cannot be asked",
            );
        }
    }
    let nesting = Nesting::of(specs, None).map_err(|error| findings.fail(Topic::Config, error));

    let company = Company::new(context, specs);
    let mut outlooks = Vec::new();
    for (index, spec) in specs.iter().enumerate() {
        let awaits_outer = nesting
            .as_ref()
            .is_ok_and(|nesting| awaits_outer(context, specs, nesting.outer(index)));
        let inquiry = Inquiry::new(&company, context.cloud().for_person(), spec, awaits_outer);
        outlooks.push((look(&inquiry, access.as_ref(), has_cloud), inquiry));
        company.release_companions(spec);
    }
    let (mut members, mut existing) = (Vec::new(), Vec::new());
    for (spec, (volumes, inquiry)) in specs.iter().zip(outlooks) {
        let is_asked = acquire::unasked(context.cloud(), &spec.selector).is_none();
        let access = access.as_ref().filter(|_| is_asked);
        let first_own = existing.len();
        for located in volumes.located().into_iter().filter(|_| is_asked) {
            members.push(quota::Member::of(spec, located));
            existing.extend(located.volume.clone());
        }
        findings.subject.clone_from(&spec.name);
        findings.judge(
            Topic::Config,
            check_config(Some(context).filter(|_| has_cloud), spec),
        );
        check_volumes(inquiry, volumes, access, &mut findings);
        backups::check(
            context,
            access,
            spec,
            &existing[first_own..],
            backup.schedule.as_deref(),
            &mut findings,
        );
    }
    findings.subject = None;
    if let Some(access) = &access {
        hooks::check(access, globals, &mut findings);
        quota::check(access, &backup, &members, &mut findings);
        rehearsal::check(access, &backup, &existing, &mut findings);
    }
    machine::check_host(globals, &mut findings);
    Ok(findings)
}

fn needs_cloud(context: &Context, spec: &VolumeSpec) -> bool {
    if acquire::unasked(context.cloud(), &spec.selector).is_some() {
        return false;
    }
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
        spec.check_tags(context.cloud().profile().tag_limits)?;
        address::refuse_unsupported(context.cloud(), &spec.addresses)?;
    }
    Ok(format!("the settings for {} are valid", spec.selector))
}

/// What a selector leads to.
enum Volumes<'a> {
    Seen(Vec<(Target<'a>, Foresight<'a>)>),
    Failed(Error),
    Unasked,
}

impl Volumes<'_> {
    fn located(&self) -> Vec<&Located> {
        let Self::Seen(seen) = self else {
            return Vec::new();
        };
        seen.iter()
            .map(|(_, foresight)| &foresight.located)
            .collect()
    }
}

fn look<'a>(inquiry: &Inquiry<'a>, access: Option<&Access<'_>>, has_cloud: bool) -> Volumes<'a> {
    let (context, spec) = (inquiry.company.context, inquiry.scene.spec);
    let targets = match access {
        _ if spec.selector.no_attach && has_cloud => Ok(vec![Target::External]),
        Some(access) if access.can_list() => ask_the_cloud(context, access, spec),
        _ => return Volumes::Unasked,
    };
    let foresee = |target| {
        let located = acquire::locate_target(context.cloud(), spec, &target)?;
        let foresight = Foresight::take(inquiry.fork(), &target, located);
        Ok((target, foresight))
    };
    match targets.and_then(|targets| targets.into_iter().map(foresee).collect()) {
        Ok(seen) => Volumes::Seen(seen),
        Err(error) => Volumes::Failed(error),
    }
}

fn ask_the_cloud<'a>(
    context: &Context,
    access: &Access<'_>,
    spec: &'a VolumeSpec,
) -> Result<Vec<Target<'a>>> {
    let mut answer = acquire::discover(context, access.cloud(), spec, Purpose::Inspect);
    // The record would carry a reboot, but not a replacement, so it passes nothing here.
    if answer
        .iter()
        .flatten()
        .any(|target| matches!(target, Target::FromRecord(_)))
    {
        answer = Err(Error::new(Exit::Cloud, "the cloud stopped answering")
            .fix("The log says why; run this again"));
    }
    if answer
        .as_ref()
        .is_err_and(|error| error.exit == Exit::Cloud)
    {
        access.note_silence();
    }
    answer
}

fn check_volumes(
    inquiry: Inquiry<'_>,
    volumes: Volumes<'_>,
    access: Option<&Access<'_>>,
    findings: &mut Findings,
) {
    let spec = inquiry.scene.spec;
    let failure = match volumes {
        Volumes::Seen(seen) => {
            for (target, mut foresight) in seen {
                check_volume(&mut foresight, findings);
                if let Some(access) = access {
                    check_beyond_this_boot(spec, &target, &foresight.located, access, findings);
                }
            }
            return;
        }
        Volumes::Failed(error) => Some(error),
        Volumes::Unasked => None,
    };
    check_unlocated(inquiry, failure, findings);
    if let Some(access) = access {
        permissions::check(access, spec, None, findings);
    }
}

/// Makes the decisions of a dry run.
fn check_volume(foresight: &mut Foresight<'_>, findings: &mut Findings) {
    let (spec, located) = (foresight.inquiry.scene.spec, &foresight.located);
    let mut report = Report::of(spec, located);
    findings.subject.clone_from(&report.name);
    let has_source = match &located.volume {
        Some(volume) => volume.source.is_some(),
        None => located.next == Next::Create && spec.options.has_source(),
    };
    machine::check(
        spec,
        &foresight.inquiry.scene.plan,
        foresight.kind(),
        has_source,
        findings,
    );
    if let Some(key) = &foresight.key {
        luks::check_key(key, foresight.stack(), findings);
    }
    let of_guards = foresight.findings(&mut report);
    if !of_guards.iter().any(|(_, finding)| finding.is_refusal()) {
        findings.ok(Topic::Volume, describe(spec, &report));
    }
    list(of_guards, &foresight.inquiry.scene.plan, findings);
    permissions::check_addresses(foresight.inquiry.cloud, &report.addresses, findings);
    if let Some(volume) = &foresight.located.volume
        && volume.is_deleted_on_termination()
    {
        let what = format!("{} will be deleted when its instance terminates", volume.id);
        findings.warn(
            Topic::Volume,
            what,
            "Turn off its DeleteOnTermination or autoDelete",
        );
    }
}

fn list(of_guards: Vec<(Subject, Finding)>, plan: &Plan, findings: &mut Findings) {
    let mut of_mount_points = of_guards
        .iter()
        .filter(|(subject, _)| *subject == Subject::MountPoint);
    let is_clear = of_mount_points.all(|(_, finding)| matches!(finding, Finding::Warn(_)));
    machine::check_mount_points(plan, is_clear, findings);
    findings.of_guards(of_guards);
}

/// Whether the role may do what a new node must, and whether that would find the same volume.
fn check_beyond_this_boot(
    spec: &VolumeSpec,
    target: &Target<'_>,
    located: &Located,
    access: &Access<'_>,
    findings: &mut Findings,
) {
    let chosen = located.volume.as_ref();
    let Target::FromCloud(candidates) = target else {
        return permissions::check(access, spec, chosen, findings);
    };
    check_replacement(spec, candidates, located, findings);
    permissions::check(
        access,
        spec,
        chosen.or(candidates.matches.volumes.first()),
        findings,
    );
    if spec.create && candidates.matches.blocked.is_none() {
        permissions::check_create(
            access,
            spec,
            &candidates.search,
            Some(&located.next),
            findings,
        );
    }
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

/// Without the cloud's answer, the record may still say which disk is meant.
fn check_unlocated(mut inquiry: Inquiry<'_>, failure: Option<Error>, findings: &mut Findings) {
    let spec = inquiry.scene.spec;
    let remembered = acquire::remembered(inquiry.company.context, spec, None).pop();
    let mut what = format!("what {} matches: the cloud cannot be asked", spec.selector);
    let (mut found, mut stack, mut report) = (None, None, Report::new(spec));
    if let Some(one) = &remembered {
        what += &format!(
            ". A reboot would mount {} from this node's record; a replacement would not",
            one.record.volume
        );
        found = disk::peek(&one.device, &spec.disk)
            .ok()
            .and_then(|found| found.kind());
        report.volume = Some(one.record.to_volume());
        report.device = Some(one.device.path().to_owned());
        let seen = Stack::find(&one.device, &spec.disk).and_then(|found| {
            inquiry.see_volume(&one.record.key(), None, Some(stack.insert(found)))
        });
        if let Err(error) = seen {
            findings.fail(Topic::MountPoint, error);
        }
    }
    match failure {
        Some(error) => findings.fail(Topic::Volume, error),
        None => findings.unchecked(Topic::Volume, what),
    }
    machine::check(spec, &spec.disk, found, false, findings);
    if let Some(key) = key_of(spec, inquiry.site(), &report) {
        luks::check_key(&key.without_waiting(), stack.as_ref(), findings);
    }
    list(inquiry.findings(), &spec.disk, findings);
}
