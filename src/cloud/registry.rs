//! The list of clouds, and which of them is meant. That is never guessed by probing the network.

use super::{CloudSettings, ProviderKind, dmi, platforms};
use crate::error::{Error, Result};
use crate::identity::{Clue, Locator, VolumeId};

/// Every cloud of this build. Where two could be meant, the first holds.
pub static KINDS: &[&ProviderKind] = &[
    #[cfg(feature = "aws")]
    &super::aws::KIND,
    #[cfg(feature = "openstack")]
    &super::openstack::KIND,
    #[cfg(feature = "gce")]
    &super::gce::KIND,
    #[cfg(not(feature = "gce"))]
    &platforms::GCE,
    #[cfg(feature = "hetzner")]
    &super::hetzner::KIND,
    #[cfg(not(feature = "hetzner"))]
    &platforms::HETZNER,
    &platforms::DIGITAL_OCEAN,
    &super::local::KIND,
];

/// The cloud that `--provider` names.
pub fn named(name: &str) -> Result<&'static ProviderKind, String> {
    find(|kind| kind.name.eq_ignore_ascii_case(name))
        .ok_or_else(|| format!("use one of {}", names()))
}

/// The cloud that the firmware shows, or that a flag of its own names.
pub fn detect(settings: &CloudSettings) -> Result<&'static ProviderKind> {
    find(|kind| (kind.hosts_this_machine)() || (kind.has_own_flag)(settings)).ok_or_else(|| {
        let vendor = dmi::field("sys_vendor").unwrap_or_else(|| "unknown".into());
        Error::usage(format!(
            "cannot tell which cloud this machine is in (its DMI vendor is {vendor})"
        ))
        .fix(format!("Give --provider, as one of {}", names()))
    })
}

/// For commands that also run outside the cloud, where it is enough to be set up for one. `has_volumes`
/// says whether this machine has mounted any.
pub fn detect_from_afar(
    settings: &CloudSettings,
    has_volumes: &dyn Fn() -> bool,
) -> Result<&'static ProviderKind> {
    let here = detect(settings);
    if let Ok(kind) = here
        && kind.has_api
        && kind.has_distinct_ids
    {
        return here;
    }
    // Any region counts as being set up for AWS.
    let is_at_hand =
        |kind: &ProviderKind| (kind.hosts_this_machine)() || (kind.is_set_up)(settings);
    if let Some(region) = &settings.region
        && let Some(kind) = find(|kind| (kind.is_own_region)(region) && is_at_hand(kind))
    {
        return Ok(kind);
    }
    // A machine in one of the other clouds may be only a workstation, from which another is managed.
    let is_node =
        here.as_ref().is_ok_and(|kind| kind.has_api) && settings.region.is_none() && has_volumes();
    match find(|kind| !is_node && (kind.is_set_up)(settings)) {
        Some(kind) => Ok(kind),
        None => here,
    }
}

/// Some commands run programs before they open a provider, or never open one.
pub fn hide_secrets() {
    for kind in KINDS {
        (kind.hide_secrets)();
    }
}

/// Reads any word that could be an ID, since a config is read before its cloud is known. [`check_id`] judges it then.
pub fn parse_volume_id(text: &str) -> Result<VolumeId, String> {
    // Kubernetes puts a zone before the ID.
    let in_kubernetes = text
        .strip_prefix("aws://")
        .and_then(|rest| rest.split_once('/'));
    let id = match in_kubernetes {
        Some((_zone, id)) => distinct_id(id),
        None => distinct_id(text).or_else(|| platforms::parse_name(text)),
    };
    id.ok_or_else(all_id_forms)
}

fn distinct_id(text: &str) -> Option<VolumeId> {
    (owner_of_id(text)?.parse_id)(text)
}

fn owner_of_id(text: &str) -> Option<&'static ProviderKind> {
    find(|kind| kind.has_distinct_ids && (kind.parse_id)(text).is_some())
}

/// Whether `text` could be nothing but a volume's ID.
pub fn is_distinct_id(text: &str) -> bool {
    parse_volume_id(text).is_ok_and(|id| owner_of_id(id.as_str()).is_some())
}

fn all_id_forms() -> String {
    let mut forms = Vec::new();
    for kind in KINDS.iter().filter(|kind| kind.has_distinct_ids) {
        for form in kind.id_forms {
            if !forms.contains(form) {
                forms.push(*form);
            }
        }
    }
    forms.push("the number or name that another --provider gives it");
    format!("use {}", forms.join(" or "))
}

/// A provider that can be asked nothing.
pub fn no_cloud() -> Box<dyn super::Provider> {
    platforms::nowhere()
}

/// Refuses an ID that this cloud cannot have. While no cloud is known, only a distinct one will do.
pub fn check_id(id: &VolumeId, kind: Option<&ProviderKind>) -> Result<(), String> {
    match kind {
        Some(kind) if (kind.parse_id)(id.as_str()).is_some() => Ok(()),
        Some(kind) => Err(format!(
            "on {}, use {}",
            kind.title,
            kind.id_forms.join(" or ")
        )),
        None if is_distinct_id(id.as_str()) => Ok(()),
        None => Err(all_id_forms()),
    }
}

/// How to find a volume's disk with no provider: by the serials of the cloud that has such IDs.
pub fn serial_locator(volume: &VolumeId) -> Locator {
    let kind = owner_of_id(volume.as_str());
    let serials = kind.map(|kind| (kind.serials)(volume)).unwrap_or_default();
    Locator {
        volume: volume.clone(),
        clue: Clue::Serial(serials),
    }
}

/// The cloud that keeps this tag key for itself. The key's case does not matter.
pub fn reserver_of(key: &str) -> Option<&'static ProviderKind> {
    let key = key.to_ascii_lowercase();
    find(|kind| {
        kind.reserved_tag_prefix
            .is_some_and(|prefix| key.starts_with(prefix))
    })
}

fn find(is_it: impl Fn(&ProviderKind) -> bool) -> Option<&'static ProviderKind> {
    KINDS.iter().copied().find(|kind| is_it(kind))
}

fn names() -> String {
    KINDS
        .iter()
        .map(|kind| kind.name)
        .collect::<Vec<_>>()
        .join(", ")
}
