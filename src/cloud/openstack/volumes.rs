//! Which of Cinder and Nova does what with a volume.

use super::disks::is_uuid;
use super::{OpenStack, cinder, nova};
use crate::clock::Deadline;
use crate::cloud::{
    CloudError, CloudResult, DetachMode, Fault, NewVolume, Operation, Provisioning, TagFilter,
    Tags, Volume, VolumeOptions, Volumes,
};
use crate::identity::VolumeId;

impl Volumes for OpenStack {
    fn list(&self, tags: &[TagFilter], deadline: Deadline) -> CloudResult<Vec<Volume>> {
        cinder::volumes(&*self.api()?, tags, deadline)
    }

    fn describe(&self, id: &VolumeId, deadline: Deadline) -> CloudResult<Option<Volume>> {
        cinder::volume(&*self.api()?, id, deadline)
    }

    fn failure_reason(&self, id: &VolumeId, deadline: Deadline) -> CloudResult<Option<String>> {
        cinder::last_message(&*self.api()?, id, deadline)
    }

    /// Only an administrator is told a server's root device. So a volume counts as one if it is the
    /// first disk, is bootable, and its server boots from a volume.
    fn is_root_disk(&self, volume: &Volume, deadline: Deadline) -> CloudResult<bool> {
        let first_disk = volume.attachments.iter().find(|attachment| {
            attachment
                .device
                .as_deref()
                .is_some_and(nova::is_first_disk)
        });
        let Some(attachment) = first_disk.filter(|attachment| is_uuid(&attachment.instance)) else {
            return Ok(false);
        };
        let api = self.api()?;
        if !cinder::raw_volume(&api, &volume.id, deadline)?.is_some_and(|raw| raw.is_bootable()) {
            return Ok(false);
        }
        Ok(nova::server(&api, &attachment.instance, deadline)?
            .is_some_and(|server| server.boots_from_volume()))
    }

    fn attach(
        &self,
        id: &VolumeId,
        instance: &str,
        deadline: Deadline,
    ) -> CloudResult<Option<Operation>> {
        nova::attach(&*self.api()?, id.as_str(), instance, deadline)?;
        Ok(None)
    }

    /// Only an administrator may force a detach, so the most that can be done is to ask Nova.
    fn detach(
        &self,
        id: &VolumeId,
        instance: &str,
        mode: DetachMode,
        deadline: Deadline,
    ) -> CloudResult<Option<Operation>> {
        let asked = nova::detach(&*self.api()?, id.as_str(), instance, deadline);
        match asked {
            // The server is locked or broken, or its host is down. Waiting for that to pass is what force is to avoid.
            Err(error) if mode == DetachMode::Forced && error.code() == "HTTP 409" => {
                Err(error.with_fault(Fault::Rejected).with_fix(format!(
                    "Nova has no forced detach. Unlock or delete the server {instance}, or ask an administrator to free the volume"
                )))
            }
            other => other.map(|()| None),
        }
    }

    fn set_tags(&self, id: &VolumeId, tags: &Tags, deadline: Deadline) -> CloudResult<()> {
        cinder::set_metadata(&*self.api()?, id, tags, deadline)
    }

    fn remove_tags(&self, id: &VolumeId, keys: &[String], deadline: Deadline) -> CloudResult<()> {
        cinder::remove_metadata(&*self.api()?, id, keys, deadline)
    }
}

impl Provisioning for OpenStack {
    fn check_options(&self, options: &VolumeOptions) -> CloudResult<()> {
        let set_by_the_type = [
            ("--iops", options.iops.is_some()),
            ("--iops-per-gib", options.iops_per_gib.is_some()),
            ("--throughput", options.throughput.is_some()),
            ("--encrypted", options.encrypted),
            ("--kms-key", options.kms_key.is_some()),
        ];
        match set_by_the_type.iter().find(|(_, is_given)| *is_given) {
            Some((flag, _)) => Err(CloudError::unsupported(
                flag,
                "Cinder sets this by the volume's type",
            )
            .with_fix("Drop it, and give a --volume-type that has it")),
            None => Ok(()),
        }
    }

    fn create(&self, new: &NewVolume, deadline: Deadline) -> CloudResult<Volume> {
        let api = self.api()?;
        // Credentials of another project do not see the server's volumes, so the new volume could
        // be an empty stand-in for one that exists.
        if let Some(other) = api.project(deadline)?
            && let Some(own) = self.project.get()
            && *own != other
        {
            let what = format!(
                "this server is in project {own}, but the credentials are for project {other}"
            );
            return Err(CloudError::rejected("create volume", what).with_fix(
                "Use credentials of the server's project, or `volinit volume create` with --zone",
            ));
        }
        cinder::create(&api, new, deadline)
    }

    fn delete(&self, id: &VolumeId, deadline: Deadline) -> CloudResult<()> {
        cinder::delete(&*self.api()?, id, deadline)
    }

    fn resize(&self, id: &VolumeId, size_gib: u64, deadline: Deadline) -> CloudResult<()> {
        cinder::extend(&*self.api()?, id, size_gib, deadline)
    }
}
