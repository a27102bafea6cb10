//! What a command found or did for one volume, for people and for scripts.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Instant;

use serde_json::{Value, json};

use super::view;
use crate::acquire::kops::{KopsNode, Membership};
use crate::acquire::{Attached, Located, Origin};
use crate::address::{self, Seen, Wanted};
use crate::clock::Timings;
use crate::cloud::{Cloud, Standing as AddressStanding, Volume};
use crate::config::VolumeSpec;
use crate::disk::{self, Device, FileSystem, Space};
use crate::error::{Error, Exit, Result};
use crate::metrics::Standing;
use crate::order::Order;
use crate::state::backups::BackupHistory;
use crate::state::publication::Publication;
use crate::text::printable;
use crate::{logging, metrics};

/// How a command ended. `Ok(Some(_))` is a failure that is in the log already.
pub(crate) type Outcome = Result<Option<Exit>>;

/// One volume's result, which is printed and which the hand-off goes by.
#[derive(Clone, Debug)]
pub struct Report {
    pub name: Option<String>,
    pub volume: Option<Volume>,
    pub device: Option<PathBuf>,
    pub fs: Option<String>,
    /// Where it is mounted, or in a dry run would be.
    pub mount: Option<PathBuf>,
    /// From `up`.
    pub space: Option<Space>,
    pub formatted: bool,
    /// Whether the cloud did not describe the volume, so that this comes from the record or the disk alone.
    pub offline: bool,
    pub kops: Option<KopsNode>,
    /// Where the service is reached, if an address follows the volume.
    pub address: Option<IpAddr>,
    pub dns_name: Option<String>,
    /// How each address stood, for a command that only looks.
    pub addresses: Vec<Seen>,
    /// From `status`, if the volume has had a backup or a schedule here.
    pub backups: Option<BackupHistory>,
    /// In a dry run, what a real one would do.
    pub planned: Vec<&'static str>,
    pub timings: Timings,
    pub env_file: Option<PathBuf>,
    /// What the metrics call it.
    pub subject: metrics::Subject,
    pub optional: bool,
    pub error: Option<Error>,
}

/// Which command a report is printed for. That decides its fields.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Up,
    DryRun,
    Other,
}

impl Report {
    /// Starts the clock of the first step.
    pub fn new(spec: &VolumeSpec) -> Self {
        Self {
            name: spec.name.clone(),
            volume: None,
            device: None,
            fs: None,
            mount: None,
            space: None,
            formatted: false,
            offline: false,
            kops: None,
            address: None,
            dns_name: None,
            addresses: Vec::new(),
            backups: None,
            planned: Vec::new(),
            timings: Timings::start(Instant::now()),
            env_file: spec.env_file.clone(),
            subject: metrics::Subject::new(spec.name.as_deref(), spec.disk.mount.as_deref()),
            optional: spec.optional,
            error: None,
        }
    }

    pub fn of(spec: &VolumeSpec, located: &Located) -> Self {
        Self {
            volume: located.volume.clone(),
            device: located
                .device
                .as_ref()
                .map(|device| device.path().to_owned()),
            offline: located.origin != Origin::Described,
            kops: located.kops.clone(),
            ..Self::new(spec).for_etcd_cluster(located.key.etcd_cluster.as_deref())
        }
    }

    /// A copy for one of the volumes that a kops selector stands for.
    #[must_use]
    pub fn for_etcd_cluster(&self, etcd_cluster: Option<&str>) -> Self {
        let name = match (&self.name, etcd_cluster) {
            (name, None | Some("")) => name.clone(),
            (None, Some(cluster)) => Some(cluster.to_owned()),
            (Some(name), Some(cluster)) => Some(format!("{name}-{cluster}")),
        };
        Self {
            name,
            ..self.clone()
        }
    }

    /// Runs `work` with the volume's name on each line of the log, and logs and keeps its failure.
    #[must_use]
    pub fn completed_by(mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Self {
        if let Some(name) = &self.name {
            logging::set_subject(name);
        }
        match work(&mut self) {
            Ok(()) => self,
            Err(error) => self.failed(error),
        }
    }

    #[must_use]
    pub fn failed(self, error: Error) -> Self {
        log::error!("{error}");
        Self {
            error: Some(error),
            ..self
        }
    }

    pub fn note_attached(&mut self, attached: &Attached) {
        self.volume = Some(attached.volume.clone());
        self.device = Some(attached.device.path().to_owned());
        self.offline = attached.history.origin != Origin::Described;
        self.kops.clone_from(&attached.kops);
    }

    pub fn note_file_system(&mut self, file_system: &FileSystem) {
        self.fs = Some(file_system.kind.to_string());
        self.formatted = file_system.is_new;
    }

    pub fn note_publication(&mut self, publication: &Publication) {
        self.address = Some(publication.ip());
        self.dns_name.clone_from(&publication.dns_name);
    }

    pub(crate) fn survey_addresses(&mut self, cloud: Cloud<'_>, wanted: &Wanted) -> Result<()> {
        self.dns_name = wanted.dns_name().map(str::to_owned);
        self.addresses = address::survey(cloud, wanted)?;
        self.address = Some(address::private_ip(cloud, &self.addresses)?);
        Ok(())
    }

    /// Takes the mount point and the file system from the device's first mount, if it has one.
    pub fn note_first_mount(&mut self, device: &Device) -> Result<()> {
        if let Some(mount) = disk::mounts_of(device)?.into_iter().next() {
            self.mount = Some(mount.target);
            self.fs = Some(mount.fs);
        }
        Ok(())
    }

    pub fn exit(&self) -> Option<Exit> {
        self.error.as_ref().map(|error| error.exit)
    }

    /// What a kops volume's tags say of it.
    pub fn membership(&self) -> Option<Membership> {
        self.kops.as_ref()?;
        Membership::parse(&self.volume.as_ref()?.tags).ok()
    }

    pub fn to_json(&self, shape: Shape) -> Value {
        let mut object = volume_json(self.volume.as_ref());
        object["name"] = json!(self.name);
        object["device"] = json!(self.device.as_ref().map(|path| path.to_string_lossy()));
        object["fs"] = json!(self.fs);
        object["mount"] = json!(self.mount.as_ref().map(|path| path.to_string_lossy()));
        object["offline"] = json!(self.offline);
        if self.address.is_some() {
            object["address"] = json!(self.address);
            object["dns_name"] = json!(self.dns_name);
        }
        if !self.addresses.is_empty() {
            object["addresses"] = self.addresses.iter().map(address_json).collect();
        }
        if let Some(history) = &self.backups {
            object["backup"] = json!({
                "last_success": view::timestamp(history.last_success.map(Into::into)),
                "exit": history.exit_code(),
            });
        }
        object["error"] = match &self.error {
            Some(error) => json!({"exit": error.exit as u8, "message": error.to_string()}),
            None => Value::Null,
        };
        if let Some(node) = &self.kops
            && let Some(membership) = self.membership()
        {
            object["kops"] = kops_json(node, &membership);
        }
        if shape != Shape::Other {
            object["formatted"] = json!(self.formatted);
            object["timings_ms"] = json!({});
            for (step, took) in &self.timings.steps {
                object["timings_ms"][step] = json!(took.as_micros() as f64 / 1e3);
            }
        }
        if shape == Shape::DryRun {
            object["planned"] = json!(self.planned);
        }
        object
    }

    pub fn to_line(&self, shape: Shape) -> String {
        let mut line = self.whereabouts();
        if shape == Shape::DryRun && !self.planned.is_empty() {
            line += &format!("; would {}", self.planned.join(", "));
        } else if let Some(mount) = &self.mount {
            line += &format!(
                ", mounted at {} ({})",
                mount.display(),
                self.fs.as_deref().unwrap_or("?")
            );
        } else if self.device.is_some() {
            line += ", not mounted";
        }
        if let (Some(ip), None, true) = (self.address, &self.error, self.planned.is_empty()) {
            line += &match &self.dns_name {
                Some(name) => format!(", reached as {name} ({ip})"),
                None => format!(", reached at {ip}"),
            };
        }
        if let Some(history) = &self.backups {
            line += &backup_clauses(history);
        }
        match &self.name {
            Some(name) => printable(&format!("{name}: {line}")),
            None => printable(&line),
        }
    }

    fn whereabouts(&self) -> String {
        let Some(volume) = &self.volume else {
            return "no volume".into();
        };
        match (&self.device, volume.holders().as_slice()) {
            (Some(device), _) => format!("{} is attached as {}", volume.id, device.display()),
            (None, []) => format!("{} is {}", volume.id, volume.status),
            (None, holders) => format!("{} is held by {}", volume.id, holders.join(", ")),
        }
    }
}

/// Tells the metrics how each volume stands after `up` or `down`.
pub(crate) fn note_in_metrics(reports: &[Report]) {
    // With `--kops` one subject has several reports, and a failure among them must come last.
    let mut in_order = Vec::from_iter(reports);
    in_order.order_by_key(|report| report.error.is_some());
    for report in in_order {
        metrics::amend_standing(&report.subject, &|standing| {
            let is_well = report.mount.is_some() && report.error.is_none();
            let is_still_dead = !standing.is_mounted && !is_well;
            *standing = Standing {
                exit_code: report.exit().map(|exit| exit as u8).unwrap_or(0),
                is_mounted: report.mount.is_some(),
                size_gib: report.volume.as_ref().map(|volume| volume.size_gib),
                waits_for: None,
                // The `down` that stops a dead volume's unit must not end the alert.
                fault: standing.fault.take().filter(|_| is_still_dead),
                used_and_free: report.space.map(|space| (space.used, space.free)),
            };
        });
    }
}

/// The report whose failure gives the run its exit code.
pub(crate) fn first_failed<'r>(
    reports: impl IntoIterator<Item = &'r Report>,
) -> Option<&'r Report> {
    // A volume that only waited for another fails with the general code, which says least.
    let failed = Vec::from_iter(reports.into_iter().filter(|report| report.error.is_some()));
    let first = *failed
        .iter()
        .min_by_key(|report| report.exit() == Some(Exit::Other))?;
    // Which of two tables gets a volume that both match is chance, so the loser speaks for both.
    let id = |report: &'r Report| report.volume.as_ref().map(|volume| &volume.id);
    let loser = failed.into_iter().find(|other| {
        other.exit() == Some(Exit::Ambiguous) && id(other).is_some() && id(other) == id(first)
    });
    loser.or(Some(first))
}

/// The run's exit code, if any volume failed.
pub(crate) fn first_failure(reports: &[Report]) -> Option<Exit> {
    first_failed(reports)?.exit()
}

/// The fields that every command's JSON has for a volume. They are null or empty if there is none.
pub(crate) fn volume_json(volume: Option<&Volume>) -> Value {
    json!({
        "id": volume.map(|volume| &volume.id),
        "zone": volume.map(|volume| &volume.zone).filter(|zone| !zone.is_empty()),
        "size_gib": volume.map(|volume| volume.size_gib),
        "state": volume.map(|volume| &volume.status),
        "tags": volume.map(|volume| volume.tags.clone()).unwrap_or_default(),
        "attached_to": volume.map(Volume::holders).unwrap_or_default(),
    })
}

fn backup_clauses(history: &BackupHistory) -> String {
    let mut text = match history.last_success {
        Some(time) => format!("; backed up at {time}"),
        None => "; not yet backed up by this node".into(),
    };
    if let Some(failure) = &history.failure {
        text += &format!("; the last backup failed at {}", failure.at);
    }
    text
}

fn address_json((address, seen): &Seen) -> Value {
    json!({
        "kind": address.kind(),
        "id": Some(&seen.id).filter(|id| !id.is_empty()),
        "here": seen.standing == AddressStanding::Here,
    })
}

fn kops_json(node: &KopsNode, membership: &Membership) -> Value {
    let etcd = membership
        .etcd
        .iter()
        .map(|etcd| json!({"cluster": etcd.cluster, "member": etcd.member, "peers": etcd.peers}));
    json!({
        "cluster": node.cluster,
        "private_ip": node.private_ip,
        "master_id": membership.master_id,
        "etcd": Value::from_iter(etcd),
    })
}
