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
    &platforms::GCE,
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

/// For commands that also run outside the cloud, where it is enough to be set up for one.
pub fn detect_from_afar(settings: &CloudSettings) -> Result<&'static ProviderKind> {
    match detect(settings) {
        Ok(kind) if kind.has_api => Ok(kind),
        other => match find(|kind| (kind.is_set_up)(settings)) {
            Some(kind) => Ok(kind),
            None => other,
        },
    }
}

/// Whether this machine is an instance of a cloud whose API volinit uses.
pub fn is_in_a_cloud() -> bool {
    find(|kind| kind.has_api && (kind.hosts_this_machine)()).is_some()
}

/// Reads an ID of any cloud, since a config is checked before its cloud is known.
pub fn parse_volume_id(text: &str) -> Result<VolumeId, String> {
    // Kubernetes puts a zone before the ID.
    let text = match text
        .strip_prefix("aws://")
        .and_then(|rest| rest.split_once('/'))
    {
        Some((_zone, id)) => id,
        None => text,
    };
    let with_api = KINDS.iter().filter(|kind| kind.has_api);
    with_api
        .clone()
        .find_map(|kind| (kind.parse_id)(text))
        .ok_or_else(|| {
            let forms: Vec<&str> = with_api.flat_map(|kind| kind.id_forms).copied().collect();
            format!("use {}", forms.join(" or "))
        })
}

/// A provider that can be asked nothing.
pub fn no_cloud() -> Box<dyn super::Provider> {
    platforms::nowhere()
}

/// As [`parse_volume_id`], but also takes a disk's name. [`check_id`] judges that once the cloud is known.
pub fn parse_id_or_name(text: &str) -> Result<VolumeId, String> {
    parse_volume_id(text).or_else(|forms| platforms::parse_name(text).ok_or(forms))
}

/// Refuses a name where the cloud has IDs. `provider` is the one that the settings name.
pub fn check_id(
    id: &VolumeId,
    provider: Option<&ProviderKind>,
    settings: &CloudSettings,
) -> Result<()> {
    let Err(mut forms) = parse_volume_id(id.as_str()) else {
        return Ok(());
    };
    if let Some(kind) = provider
        .or(detect(settings).ok())
        .filter(|kind| !kind.has_api)
    {
        if (kind.parse_id)(id.as_str()).is_some() {
            return Ok(());
        }
        forms = format!("on {}, use {}", kind.title, kind.id_forms.join(" or "));
    }
    Err(Error::usage(format!("--id cannot be \"{id}\": {forms}")))
}

/// How to find a volume's disk with no provider: by the serials of the cloud that has such IDs.
pub fn serial_locator(volume: &VolumeId) -> Locator {
    let kind = find(|kind| kind.has_api && (kind.parse_id)(volume.as_str()).is_some());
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
