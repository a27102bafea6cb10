//! Attaching and detaching. A disk names its holders, but only the instance has the attachment.

use serde_json::{Value, json};

use super::links::Link;
use super::names::{is_name, last_part, scope_of};
use super::operations::accepted;
use super::replies::{self, items, text};
use super::{Gce, disks};
use crate::clock::Deadline;
use crate::cloud::transport::rest::{Call, encode, if_found};
use crate::cloud::{CloudError, CloudResult, Fault, Operation, Volume, VolumeState};
use crate::identity::VolumeId;

const ATTACH: &str = "instances.attachDisk";
const DETACH: &str = "instances.detachDisk";

/// The instance's attachment of the disk that has this name, in the same zone or region as `path`.
fn entry_for<'a>(instance: &'a Value, path: &str, name: &str) -> Option<&'a Value> {
    items(instance, "disks").iter().find(|entry| {
        let source = text(entry, "source");
        last_part(source) == name && scope_of(source) == scope_of(path)
    })
}

/// Whether `id`, which is `NAME` or `ZONE/NAME`, can mean this instance.
fn means(id: &str, zone: &str, name: &str) -> bool {
    id == name || id.split_once('/') == Some((zone, name))
}

impl Gce {
    /// A holder with this node's name may be the machine that it has replaced. So it is this node only
    /// if the instance lists the disk, which also gives the device's name.
    pub(super) fn confirm_attachments(
        &self,
        volumes: &mut [Volume],
        deadline: Deadline,
    ) -> CloudResult<()> {
        let Some(node) = self.api.node_if_any(deadline)? else {
            return Ok(());
        };
        if volumes
            .iter()
            .all(|volume| volume.attachment_to(&node.id).is_none())
        {
            return Ok(());
        }
        let instance = self.instance(&node.zone, &node.id, deadline)?;
        for volume in volumes {
            let entry = self.entry_of(&instance, volume);
            let Some(attachment) = volume
                .attachments
                .iter_mut()
                .find(|one| one.instance == node.id)
            else {
                continue;
            };
            let Some(entry) = entry else {
                attachment.instance.clear();
                volume.state = VolumeState::Busy;
                volume.status =
                    format!("held in the name of {}, but not by this instance", node.id);
                continue;
            };
            attachment.device = Some(text(entry, "deviceName").to_owned());
            attachment.deleted_on_termination = entry["autoDelete"] == true;
            if entry["boot"] == true {
                self.boot_disk.get_or_init(|| volume.id.clone());
            }
        }
        Ok(())
    }

    fn entry_of<'a>(&self, instance: &'a Value, volume: &Volume) -> Option<&'a Value> {
        entry_for(
            instance,
            &self.known_path(&volume.id)?,
            volume.name.as_ref()?,
        )
    }

    pub(super) fn is_boot_disk(&self, volume: &Volume, deadline: Deadline) -> CloudResult<bool> {
        let [attachment, ..] = &volume.attachments[..] else {
            return Ok(false);
        };
        if attachment.device.is_some() {
            return Ok(self.boot_disk.get() == Some(&volume.id));
        }
        // A system comes from an image or a snapshot. This spares a pool a call for each holder.
        if volume.source.is_none() || attachment.instance.is_empty() {
            return Ok(false);
        }
        match self.find_attachment(&volume.id, &attachment.instance, deadline) {
            Ok(found) => Ok(found.is_some_and(|(_, entry)| entry["boot"] == true)),
            // It then counts as a data disk that is held, which no node takes.
            Err(error) if matches!(error.fault(), Fault::Denied | Fault::NotFound) => Ok(false),
            // So it does while a zone is silent, which may be its holder's.
            Err(error)
                if error.fault() == Fault::Transient && self.warned_of_silence.get().is_some() =>
            {
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    /// The path of `instance` and its attachment of the disk, if it holds that now.
    fn find_attachment(
        &self,
        id: &VolumeId,
        instance: &str,
        deadline: Deadline,
    ) -> CloudResult<Option<(String, Value)>> {
        let path = self.disk_path(id, deadline)?;
        let disk = self.api.get(disks::GET, &path, deadline)?;
        let instance = self.in_full(instance, deadline)?;
        for (zone, name) in replies::users(&disk)? {
            if means(&instance, zone, name) {
                let holder = self.instance(zone, name, deadline)?;
                let entry = entry_for(&holder, &path, text(&disk, "name"));
                return Ok(
                    entry.map(|entry| (format!("zones/{zone}/instances/{name}"), entry.clone()))
                );
            }
        }
        Ok(None)
    }

    /// This node's name means this node, whatever other zones have.
    fn in_full(&self, instance: &str, deadline: Deadline) -> CloudResult<String> {
        Ok(match self.api.node_if_any(deadline)? {
            Some(node) if node.id == instance => format!("{}/{instance}", node.zone),
            _ => instance.to_owned(),
        })
    }

    /// The path of the instance that `instance` means, among those that could hold the disk at `disk_path`.
    pub(super) fn instance_path(
        &self,
        instance: &str,
        disk_path: &str,
        deadline: Deadline,
    ) -> CloudResult<String> {
        let instance = self.in_full(instance, deadline)?;
        let mut paths = Vec::new();
        match instance.split_once('/') {
            Some((zone, name)) if is_name(zone) && is_name(name) => {
                paths.push(format!("zones/{zone}/instances/{name}"))
            }
            None if is_name(&instance) => {
                for zone in replies::zones(&self.api.get(disks::GET, disk_path, deadline)?) {
                    if if_found(self.instance(zone, &instance, deadline))?.is_some() {
                        paths.push(format!("zones/{zone}/instances/{instance}"));
                    }
                }
            }
            _ => {}
        }
        if paths.len() != 1 {
            let what = format!(
                "{} instances are named {instance} where the disk can be attached",
                paths.len()
            );
            return Err(CloudError::usage(ATTACH, what)
                .with_fix("Give one in the disk's zone, as ZONE/NAME"));
        }
        Ok(paths.remove(0))
    }

    /// Never with `forceAttach`: that takes a regional disk from a holder whose service is still running.
    pub(super) fn attach_disk(
        &self,
        id: &VolumeId,
        instance: &str,
        deadline: Deadline,
    ) -> CloudResult<Operation> {
        let path = self.disk_path(id, deadline)?;
        let holder = self.instance_path(instance, &path, deadline)?;
        let id = &VolumeId::new(last_part(&path));
        let device_name = self.device_names.of(id);
        let body = json!({"deviceName": device_name, "mode": "READ_WRITE", "autoDelete": false});
        let link = Link {
            before_name: &|| self.device_names.set_doubt(id, true),
            ..Link::new("source", &path)
        };
        let target = format!("{holder}/attachDisk");
        let reply = self
            .api
            .post_with_link(ATTACH, &target, body, &link, deadline);
        if self.device_names.is_in_doubt(id) {
            // A disk that still exists has had its name all along.
            match self.api.get(disks::GET, &path, deadline) {
                Ok(_) => self.device_names.set_doubt(id, reply.is_err()),
                Err(error) if error.fault() == Fault::NotFound => {
                    // A request whose reply was lost may have been made all the same.
                    let undone = reply
                        .map_or(Ok(()), |reply| self.api.finish(ATTACH, &reply, deadline))
                        .and_then(|()| self.detach_device(&holder, &device_name, deadline));
                    if let Err(error) = undone {
                        log::warn!("another disk may be attached as {device_name}: {error}");
                    }
                    return Err(error);
                }
                Err(error) => log::debug!("{error}"),
            }
        }
        accepted(ATTACH, &reply?)
    }

    /// The call names only a device, and that name can pass to another disk. So each attempt looks it up anew.
    pub(super) fn detach_disk(
        &self,
        id: &VolumeId,
        instance: &str,
        deadline: Deadline,
    ) -> CloudResult<Operation> {
        let Some((holder, entry)) = self.find_attachment(id, instance, deadline)? else {
            return Err(CloudError::new(
                Fault::Conflict,
                DETACH,
                format!("{instance} does not hold {id}"),
            ));
        };
        self.detach_device(&holder, text(&entry, "deviceName"), deadline)
    }

    fn detach_device(
        &self,
        holder: &str,
        device_name: &str,
        deadline: Deadline,
    ) -> CloudResult<Operation> {
        let path = format!("{holder}/detachDisk?deviceName={}", encode(device_name));
        accepted(
            DETACH,
            &self.api.send(Call::new(DETACH, "POST", &path), deadline)?,
        )
    }
}
