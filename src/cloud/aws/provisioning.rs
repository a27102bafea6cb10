//! Creating, enlarging and deleting volumes, and finding out beforehand what EC2 would get wrong in silence.

use super::query::{Query, ec2};
use super::{Aws, faults, replies, volume_types};
use crate::clock::Deadline;
use crate::cloud::{
    CloudError, CloudResult, Fault, Metadata, NewVolume, Provisioning, ResizeProgress, Snapshots,
    Volume, VolumeOptions, Volumes,
};
use crate::identity::VolumeId;

impl Provisioning for Aws {
    fn check_options(&self, options: &VolumeOptions) -> CloudResult<()> {
        volume_types::check(options).map_err(|what| CloudError::usage("the new volume", what))
    }

    fn prepare(&self, new: &mut NewVolume, deadline: Deadline) -> CloudResult<()> {
        // IOPS by size can be worked out only once the size is known.
        let needs_size = new.options.iops_per_gib.is_some() && new.options.size_gib.is_none();
        let mut source_gib = None;
        if let Some(id) = &new.options.from_volume {
            let source = self
                .describe(id, deadline)?
                .ok_or_else(|| missing_source(id.as_str()))?;
            check_copy(&source, new)?;
            source_gib = Some(source.size_gib);
        } else if needs_size && let Some(id) = &new.options.from_snapshot {
            let source = self
                .client
                .describe(id, deadline)?
                .ok_or_else(|| missing_source(id))?;
            source_gib = Some(source.size_gib);
        }
        if needs_size {
            new.options.size_gib = source_gib;
        }
        self.settle_key(&mut new.options, deadline)
    }

    fn create(&self, new: &NewVolume, deadline: Deadline) -> CloudResult<Volume> {
        let reply = self
            .client
            .query(&create_query(self, new, deadline)?, deadline)?;
        // CopyVolumes answers with a list.
        replies::volume(reply.items("volumeSet").first().unwrap_or(&reply))
    }

    fn delete(&self, id: &VolumeId, deadline: Deadline) -> CloudResult<()> {
        match self
            .client
            .act(&ec2("DeleteVolume").with("VolumeId", id), deadline)
        {
            Err(error) if error.code() == "VolumeInUse" => Err(error.proving_attachment()),
            Err(error) => Err(faults::unless_gone(error, &|| {
                let described = Volumes::describe(self, id, deadline)?;
                Ok(described.is_none_or(|volume| volume.is_gone()))
            })),
            answer => answer,
        }
    }

    fn resize(&self, id: &VolumeId, size_gib: u64, deadline: Deadline) -> CloudResult<()> {
        self.client.act(
            &ec2("ModifyVolume")
                .with("VolumeId", id)
                .with("Size", size_gib),
            deadline,
        )
    }

    fn resize_progress(
        &self,
        id: &VolumeId,
        size_gib: u64,
        deadline: Deadline,
    ) -> CloudResult<ResizeProgress> {
        let reply = self.client.query_by_id(
            &ec2("DescribeVolumesModifications").with("VolumeId.1", id),
            deadline,
        )?;
        let latest = reply
            .items("volumeModificationSet")
            .iter()
            .max_by_key(|change| change.time("startTime"));
        let Some(change) = latest.filter(|change| change.parsed("targetSize") == Some(size_gib))
        else {
            return Ok(ResizeProgress::AsDescribed);
        };
        Ok(match change.text("modificationState") {
            "modifying" => ResizeProgress::UnderWay,
            "failed" => ResizeProgress::Failed(
                change
                    .string("statusMessage")
                    .unwrap_or_else(|| "EC2 gives no reason".into()),
            ),
            _ => ResizeProgress::AsDescribed,
        })
    }
}

fn missing_source(id: &str) -> CloudError {
    CloudError::new(
        Fault::NotFound,
        "the new volume",
        format!("its source {id} does not exist"),
    )
    .with_fix("Check the ID and the region")
}

/// CopyVolumes has no way to ask for another zone.
fn check_copy(source: &Volume, new: &NewVolume) -> CloudResult<()> {
    let Some(zone) = new.zone.as_ref().filter(|zone| **zone != source.zone) else {
        return Ok(());
    };
    let what = format!(
        "a copy of {} is made in {}, not in {zone}",
        source.id, source.zone
    );
    Err(CloudError::usage("--from-volume", what)
        .with_fix("Take a snapshot with volinit volume snapshot, and use --from-snapshot"))
}

pub(crate) fn create_query(
    metadata: &dyn Metadata,
    new: &NewVolume,
    deadline: Deadline,
) -> CloudResult<Query> {
    if let Some(source) = &new.options.from_volume {
        return Ok(with_settings(
            ec2("CopyVolumes").with("SourceVolumeId", source),
            new,
        ));
    }
    let zone = match &new.zone {
        Some(zone) => zone.clone(),
        None => metadata.node(deadline)?.zone,
    };
    let query = ec2("CreateVolume")
        .with("AvailabilityZone", zone)
        .with_optional("SnapshotId", new.options.from_snapshot.as_ref());
    // EC2 takes a rate only with a snapshot, and the config may name one just for `restore`.
    let rate = new
        .options
        .from_snapshot
        .as_ref()
        .and(new.options.initialization_rate);
    let query = query.with_optional("VolumeInitializationRate", rate);
    Ok(with_settings(query, new))
}

fn with_settings(query: Query, new: &NewVolume) -> Query {
    let options = &new.options;
    let volume_type = volume_types::of(options);
    let mut query = query.with("ClientToken", &new.token);
    if options.encrypted || options.kms_key.is_some() {
        query = query.with("Encrypted", true);
    }
    query = query
        .with_optional("KmsKeyId", options.kms_key.as_ref())
        .with("VolumeType", volume_type)
        .with_optional("Size", options.size_gib);
    // EC2 reports these two for some types that do not take them, and a move passes on what it reports.
    if volume_types::takes_iops(volume_type) {
        query = query.with_optional("Iops", volume_types::iops(options));
    }
    if volume_types::takes_throughput(volume_type) {
        query = query.with_optional("Throughput", options.throughput);
    }
    query.tagging("volume", &new.tags)
}
