//! Where a selector's volumes are right now, without waiting or changing anything.

use std::time::Duration;

use super::claim::{Choice, choose};
use super::no_attach::Sighting;
use super::record::Record;
use super::report::Report;
use super::survey::{Part, Survey, survey};
use super::{Context, host};
use crate::cloud::{Cloud, TagFilter};
use crate::config::VolumeSpec;
use crate::disk::Device;
use crate::error::{Error, Exit, Result};

pub struct Located {
    /// With the volume and its device filled in, as far as there are any.
    pub report: Report,
    /// Has this instance, the selector and the part.
    pub key: Record,
    pub device: Option<Device>,
    pub next: Next,
}

/// What `up` would do first.
#[derive(Debug, PartialEq)]
pub enum Next {
    /// It is attached here, or is attaching or detaching.
    Use,
    Attach,
    /// With these tags.
    Create(Vec<TagFilter>),
    /// It would wait, and end like this if nothing changed.
    Wait(Error),
}

impl Located {
    pub fn from_record(spec: &VolumeSpec, record: Record, device: Device) -> Self {
        let report = Report {
            device: Some(device.path().to_owned()),
            ..Report::new(spec).for_record(&record)
        };
        Self {
            report,
            key: record,
            device: Some(device),
            next: Next::Use,
        }
    }
}

pub fn locate(context: &Context, cloud: Cloud<'_>, spec: &VolumeSpec) -> Result<Vec<Located>> {
    if spec.selector.no_attach {
        return Ok(vec![by_id_alone(context, cloud, spec)?]);
    }
    match survey(context, cloud, spec, false) {
        Ok(Survey::Answered(parts)) => parts
            .into_iter()
            .map(|part| by_look(context, spec, &part))
            .collect(),
        Ok(Survey::Remembered(all)) => Ok(all
            .into_iter()
            .map(|(record, device)| Located::from_record(spec, record, device))
            .collect()),
        Err(error) if error.exit == Exit::NoMatch => Ok(vec![Located {
            report: Report::new(spec),
            key: Record::default(),
            device: None,
            next: Next::Wait(error),
        }]),
        Err(error) => Err(error),
    }
}

pub fn by_look(
    context: &Context,
    spec: &VolumeSpec,
    Part { name, search, look }: &Part<'_>,
) -> Result<Located> {
    let instance = &search.node.id;
    let mut report = Report::new(spec).for_part(name.as_deref());
    report.kops_cluster = search.kops.as_ref().map(|scope| scope.cluster.clone());
    report.private_ip = search.node.private_ip.clone();
    let choice = look.blocked.clone().map_or_else(
        || choose(&search.rules(spec), &look.matches),
        |wait| Ok(Choice::Wait(wait)),
    )?;
    let (volume, mut next) = match choice {
        Choice::Take(volume) if search.is_here(volume) => (Some(volume), Next::Use),
        Choice::Take(volume) => (Some(volume), Next::Attach),
        Choice::Create { .. } => (None, Next::Create(search.tags.clone())),
        Choice::Wait(wait) => (
            look.matches.first().filter(|_| !spec.selector.takes_any()),
            Next::Wait(wait.into_error()),
        ),
    };
    let mut device = None;
    if let Some(volume) = volume.filter(|_| matches!(next, Next::Use | Next::Attach)) {
        device = host::find_device(&*context.provider, volume, instance, &spec.selector)?;
        // The device is newer evidence than the description.
        next = if device.is_some() { Next::Use } else { next };
    }
    (report.volume, report.device) = (
        volume.cloned(),
        device.as_ref().map(|device| device.path().to_owned()),
    );
    Ok(Located {
        report,
        key: Record::new(instance, &spec.selector.key(), name.as_deref()),
        device,
        next,
    })
}

fn by_id_alone(context: &Context, cloud: Cloud<'_>, spec: &VolumeSpec) -> Result<Located> {
    let seen = Sighting::ask(cloud, spec, Duration::ZERO);
    let key = Record::new(&seen.instance, &spec.selector.key(), None);
    let mut report = Report::new(spec);
    let Some(device) = seen.device(context, spec)? else {
        let absent = Error::new(
            Exit::Unavailable,
            format!("{} has no device here", seen.volume.id),
        );
        report.volume = Some(seen.volume);
        return Ok(Located {
            report,
            key,
            device: None,
            next: Next::Wait(absent.fix("Attach it, or drop --no-attach")),
        });
    };
    (report.volume, report.device) = (
        Some(seen.with_device(&device)?),
        Some(device.path().to_owned()),
    );
    Ok(Located {
        report,
        key,
        device: Some(device),
        next: Next::Use,
    })
}
