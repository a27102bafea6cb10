//! What a command found or did for one volume, for people and for scripts.

use std::path::PathBuf;
use std::time::Instant;

use serde_json::{Value, json};

use super::claim::kops::{self, Membership};
use super::record::Record;
use crate::clock::Timings;
use crate::cloud::Volume;
use crate::config::VolumeSpec;
use crate::disk::Plan;
use crate::error::{Error, Result};
use crate::logging;

#[derive(Clone, Debug)]
pub struct Report {
    pub name: Option<String>,
    pub volume: Option<Volume>,
    pub device: Option<PathBuf>,
    pub fs: Option<String>,
    /// Where it is mounted, or in a dry run would be.
    pub mount: Option<PathBuf>,
    pub formatted: bool,
    /// Whether this comes from the record, because the cloud did not answer.
    pub offline: bool,
    pub private_ip: Option<String>,
    pub kops_cluster: Option<String>,
    /// In a dry run, what a real one would do.
    pub planned: Vec<&'static str>,
    pub timings: Timings,
    pub env_file: Option<PathBuf>,
    pub optional: bool,
    pub error: Option<Error>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Up,
    DryRun,
    Other,
}

impl Report {
    pub fn new(spec: &VolumeSpec) -> Self {
        Self {
            name: spec.name.clone(),
            volume: None,
            device: None,
            fs: None,
            mount: None,
            formatted: false,
            offline: false,
            private_ip: None,
            kops_cluster: None,
            planned: Vec::new(),
            timings: Timings::start(Instant::now()),
            env_file: spec.env_file.clone(),
            optional: spec.optional,
            error: None,
        }
    }

    /// A copy for one of the volumes that a selector stands for. The log takes its name.
    #[must_use]
    pub fn for_part(&self, part: Option<&str>) -> Self {
        let words: Vec<_> = self
            .name
            .as_deref()
            .into_iter()
            .chain(part.filter(|part| !part.is_empty()))
            .collect();
        let name = (!words.is_empty()).then(|| words.join("-"));
        name.iter().for_each(|name| logging::set_subject(name));
        Self {
            name,
            ..self.clone()
        }
    }

    #[must_use]
    pub fn for_record(&self, record: &Record) -> Self {
        let (private_ip, kops_cluster) = (record.private_ip.clone(), record.kops_cluster.clone());
        Self {
            volume: Some(record.to_volume()),
            offline: true,
            private_ip,
            kops_cluster,
            ..self.for_part(record.part.as_deref())
        }
    }

    /// Runs `work`, and logs and keeps its failure.
    #[must_use]
    pub fn completed_by(mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Self {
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

    /// `plan`, with kops' mount point if this is a kops volume.
    pub fn place(&self, plan: Plan) -> Plan {
        match self.volume.as_ref().filter(|_| self.kops_cluster.is_some()) {
            Some(volume) => Plan {
                mount: Some(kops::mount_point(volume, plan.root.as_deref())),
                ..plan
            },
            None => plan,
        }
    }

    pub fn membership(&self) -> Option<Membership> {
        Membership::parse(
            &self
                .volume
                .as_ref()
                .filter(|_| self.kops_cluster.is_some())?
                .tags,
        )
        .ok()
    }

    pub fn to_json(&self, shape: Shape) -> Value {
        let path = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
        let mut object = volume_json(self.volume.as_ref());
        object["name"] = json!(self.name);
        object["device"] = json!(path(&self.device));
        object["fs"] = json!(self.fs);
        object["mount"] = json!(path(&self.mount));
        object["offline"] = json!(self.offline);
        object["error"] = json!(
            self.error
                .as_ref()
                .map(|error| json!({"exit": error.exit as u8, "message": error.to_string()}))
        );
        if let Some(Membership { master_id, etcd }) = self.membership() {
            let etcd = etcd.iter().map(
                |etcd| json!({"cluster": etcd.cluster, "member": etcd.member, "peers": etcd.peers}),
            );
            object["kops"] = json!({
                "cluster": self.kops_cluster, "private_ip": self.private_ip,
                "master_id": master_id, "etcd": Value::from_iter(etcd),
            });
        }
        if shape != Shape::Other {
            object["formatted"] = json!(self.formatted);
            object["timings_ms"] = self
                .timings
                .steps
                .iter()
                .map(|(step, took)| (*step, took.as_micros() as f64 / 1e3))
                .collect();
        }
        if shape == Shape::DryRun {
            object["planned"] = json!(self.planned);
        }
        object
    }

    pub fn to_line(&self, shape: Shape) -> String {
        let mut line = self
            .name
            .as_ref()
            .map(|name| format!("{name}: "))
            .unwrap_or_default();
        line += &match (&self.volume, &self.device) {
            (Some(volume), Some(device)) => {
                format!("{} is attached as {}", volume.id, device.display())
            }
            (Some(volume), None) if volume.holders().is_empty() => {
                format!("{} is {}", volume.id, volume.status)
            }
            (Some(volume), None) => {
                format!("{} is held by {}", volume.id, volume.holders().join(", "))
            }
            (None, _) => "no volume".into(),
        };
        match (&self.mount, shape) {
            (_, Shape::DryRun) if !self.planned.is_empty() => {
                line += &format!("; would {}", self.planned.join(", "))
            }
            (Some(mount), _) => {
                line += &format!(
                    ", mounted at {} ({})",
                    mount.display(),
                    self.fs.as_deref().unwrap_or("?")
                )
            }
            (None, _) if self.device.is_some() => line += ", not mounted",
            (None, _) => {}
        }
        crate::text::printable(&line)
    }
}

/// The fields that every command's JSON has for a volume. They are null or empty if there is none.
pub fn volume_json(volume: Option<&Volume>) -> Value {
    json!({
        "id": volume.map(|volume| &volume.id),
        "zone": volume.map(|volume| &volume.zone).filter(|zone| !zone.is_empty()),
        "size_gib": volume.map(|volume| volume.size_gib),
        "state": volume.map(|volume| &volume.status),
        "tags": volume.map(|volume| volume.tags.clone()).unwrap_or_default(),
        "attached_to": volume.map(Volume::holders).unwrap_or_default(),
    })
}
