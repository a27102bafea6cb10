//! The project's quotas in Cinder.

use serde::Deserialize;

use super::api::Api;
use super::cinder;
use super::keystone::CatalogService::Cinder;
use crate::clock::Deadline;
use crate::cloud::transport::json::{self, Fields};
use crate::cloud::transport::rest::encode;
use crate::cloud::{CloudError, CloudResult, Quota, QuotaUnit};

const SHOW: &str = "show quotas";

/// One quota as Cinder writes it.
#[derive(Default, Deserialize)]
struct Usage {
    /// Negative if there is none.
    limit: i64,
    in_use: i64,
    /// For requests under way. It counts against the limit, and one that failed can hold it for a day.
    #[serde(default)]
    reserved: i64,
}

/// The quotas that have a limit, and that a snapshot counts against.
pub(super) fn of_snapshots(api: &Api, deadline: Deadline) -> CloudResult<Vec<Quota>> {
    let Some(project) = api.project(deadline)? else {
        return Err(CloudError::rejected(SHOW, "the token names no project"));
    };
    let path = format!("/os-quota-sets/{}?usage=true", encode(&project));
    let reply = api.rest().send(Cinder.call(SHOW, "GET", &path), deadline)?;
    let all: Fields<'_> = json::field(&reply.body, "quota_set")
        .map_err(|_| CloudError::rejected(SHOW, "the reply has no quotas"))?;

    let mut quotas = Vec::from_iter(all.keys().filter_map(|name| quota(&all, name)));
    if are_gigabytes_free(api, &all, deadline)? {
        quotas.retain(|quota| quota.unit != QuotaUnit::Gib);
    }
    Ok(quotas)
}

fn usage(all: &Fields<'_>, name: &str) -> Option<Usage> {
    json::parse(all.get(name)?.get()).ok()
}

/// A type's own quota is called, for instance, `snapshots_TYPE`.
fn quota(all: &Fields<'_>, name: &str) -> Option<Quota> {
    let (resource, volume_type) = match name.split_once('_') {
        Some((resource, volume_type)) => (resource, Some(volume_type.to_owned())),
        None => (name, None),
    };
    let unit = match resource {
        "snapshots" => QuotaUnit::Snapshots,
        "gigabytes" => QuotaUnit::Gib,
        _ => return None,
    };
    let usage = usage(all, name)?;
    Some(Quota {
        name: name.to_owned(),
        unit,
        volume_type,
        limit: usage.limit.try_into().ok()?,
        used: usage
            .in_use
            .saturating_add(usage.reserved)
            .try_into()
            .unwrap_or_default(),
    })
}

/// A cloud can leave snapshots out of the gigabytes. That shows only in the sum, once there is a snapshot.
fn are_gigabytes_free(api: &Api, all: &Fields<'_>, deadline: Deadline) -> CloudResult<bool> {
    if usage(all, "snapshots").unwrap_or_default().in_use <= 0 {
        return Ok(false);
    }
    let volumes = cinder::volumes(api, &[], deadline)?;
    let of_volumes: i128 = volumes.iter().map(|it| i128::from(it.size_gib)).sum();
    Ok(i128::from(usage(all, "gigabytes").unwrap_or_default().in_use) <= of_volumes)
}
