//! Everything that is known of a volume, as JSON.

use serde_json::{Value, json};

use super::premises::local_device;
use crate::acquire::lookup::region;
use crate::cloud::{Cloud, Volume};
use crate::commands::shared::report::volume_json;
use crate::commands::shared::view::timestamp;

pub(crate) fn details(cloud: Cloud<'_>, volume: &Volume) -> Value {
    let region = region(cloud);
    let mut object = volume_json(Some(volume));
    object["region"] = json!(region);
    object["labels"] = json!({});
    object["kubernetes_name"] = Value::Null;
    // A volume that is gone is known by its ID alone.
    if !volume.zone.is_empty() {
        object["labels"]["topology.kubernetes.io/zone"] = json!(volume.zone);
        if region.is_some()
            && let Some(scheme) = cloud.profile().kubernetes_scheme
        {
            object["kubernetes_name"] = json!(format!("{scheme}://{}/{}", volume.zone, volume.id));
        }
    }
    if region.is_some() {
        object["labels"]["topology.kubernetes.io/region"] = json!(region);
    }
    object["device"] = Value::Null;
    if !volume.attachments.is_empty()
        && let Ok(Some(device)) = local_device(cloud, volume)
    {
        object["device"] = json!(device.path().to_string_lossy());
    }
    object["volume_name"] = json!(volume.name);
    object["volume_type"] = json!(volume.volume_type);
    object["iops"] = json!(volume.iops);
    object["throughput"] = json!(volume.throughput);
    object["encrypted"] = json!(volume.encrypted);
    object["kms_key"] = json!(volume.kms_key);
    object["multi_attach"] = json!(volume.multi_attach);
    object["source"] = json!(volume.source);
    object["created_at"] = timestamp(volume.created);
    object
}
