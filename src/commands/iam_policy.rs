//! `volinit iam-policy`: what a config needs of the cloud, written as a policy by the provider that has them.

use crate::acquire::kops;
use crate::cloud::needs::{
    AddressNeeds, CreateNeeds, Needs, RestoreNeeds, SnapshotNeeds, VolumeNeeds,
};
use crate::cloud::{TagFilter, registry};
use crate::config::{BackupSettings, Config, Globals, Selector, VolumeSpec, fingerprints};
use crate::disk::FormatPolicy;
use crate::error::{Error, Result};
use crate::state::sets::{self, MEMBERS_TAG, SEAL_TAG, SET_TAG};
use crate::state::tags::{
    CHECK_TAG, CREATE_TAG, FORMAT_TAG, PENDING_PREFIX, RESTORE_TAG, RUN_TAG, SETTLED_PREFIX,
    SLOT_TAG, STAGE_TAG, VOID_TAG,
};

/// Permissions that no setting of `up` implies.
pub(crate) struct Extras<'a> {
    pub detach: bool,
    pub snapshot: bool,
    pub restore: bool,
    /// The encryption keys of volumes and snapshots that exist already.
    pub keys: &'a [String],
}

pub(crate) fn iam_policy(
    config: &Config,
    specs: &[VolumeSpec],
    extras: &Extras<'_>,
) -> Result<String> {
    let (globals, backup) = (&config.globals, config.backup()?);
    // A workstation in a private cloud writes policies for another, as one outside any cloud does.
    let mut ids = specs.iter().filter_map(|spec| spec.selector.id.as_ref());
    let has_distinct_id = ids.any(|id| registry::is_distinct_id(id.as_str()));
    let meant = registry::detect_from_afar(&globals.cloud, &|| false).ok();
    let meant = meant.filter(|kind| (kind.hosts_this_machine)() && !has_distinct_id);
    let mut all = registry::KINDS.iter().copied();
    let kind = globals
        .provider
        .or(meant.filter(|kind| kind.has_api && !kind.has_distinct_ids))
        .or(all.find(|kind| kind.write_policy.is_some()));
    let Some((kind, write)) = kind.and_then(|kind| Some((kind, kind.write_policy?))) else {
        return Err(Error::usage("this cloud has no IAM policies")
            .fix("If this config is for one that has them too, name that with --provider"));
    };
    let mut volumes = Vec::new();
    for spec in specs {
        let needs = volume_needs(spec, globals, &backup, extras);
        if kind.policies_see_tags {
            refuse_unlimited(spec, &needs)?;
            refuse_unlimited_addresses(spec, &needs.addresses)?;
        }
        volumes.push(needs);
    }
    let own_keys = specs
        .iter()
        .filter_map(|spec| spec.options.kms_key.as_ref());
    let needs = Needs {
        volumes,
        keys: own_keys.chain(extras.keys).cloned().collect(),
        completes_hooks: globals.launch_hook.is_some() || globals.terminate_hook.is_some(),
        awaits_drain: globals.terminate_hook.is_some(),
    };
    write(&globals.cloud, &needs)
}

fn volume_needs(
    spec: &VolumeSpec,
    globals: &Globals,
    backup: &BackupSettings,
    extras: &Extras<'_>,
) -> VolumeNeeds {
    let selector = &spec.selector;
    let takes_sets = extras.snapshot || backup.schedule.is_some();
    // A policy cannot compare a volume's tag with an instance's, so any value passes.
    let instance_tags: Vec<_> = selector
        .node_tags
        .iter()
        .map(TagFilter::any_value)
        .collect();
    VolumeNeeds {
        id: selector.id.clone(),
        tags: [selector.tags.as_slice(), &instance_tags].concat(),
        alternative_keys: if selector.kops { &kops::ROLE_TAGS } else { &[] },
        instance_tags,
        attach: !selector.no_attach,
        detach: extras.detach || spec.detach_on_failure || globals.terminate_hook.is_some(),
        addresses: address_needs(spec),
        remove_tag: if spec.disk.format == FormatPolicy::Tagged {
            Some(FORMAT_TAG)
        } else {
            None
        },
        create: if spec.create {
            Some(create_needs(spec))
        } else {
            None
        },
        restore: if extras.restore {
            Some(restore_needs(spec))
        } else {
            None
        },
        member_mark: selector
            .id
            .as_ref()
            .map(|id| (MEMBERS_TAG, sets::member_key(id))),
        snapshot: if takes_sets {
            Some(snapshot_needs(backup, extras))
        } else {
            None
        },
    }
}

/// Whether the policy has any condition that tells the selector's volumes from other services'.
/// What the instance's tags add to a selector is not known here, and IAM cannot look it up.
fn is_limited(selector: &Selector) -> bool {
    selector.id.is_some() || selector.kops || !selector.tags.is_empty()
}

/// Says which volumes the policy reaches beyond those that one node would select.
fn warn_of_reach(selector: &Selector, needs: &VolumeNeeds) -> Result<()> {
    if selector.id.is_some() {
        return Ok(());
    }
    if selector.kops && !selector.tags.iter().any(kops::names_cluster) {
        let fix = "Add --tag KubernetesCluster=NAME";
        if needs.restore.is_some() {
            let what = format!(
                "nothing in {selector} would keep the policy from other services' restores"
            );
            return Err(Error::usage(what).fix(fix));
        }
        log::warn!("with {selector}, the role reaches other kops clusters' volumes too. {fix}");
    }
    for key in &selector.node_tags {
        if known(key, &selector.tags).value.is_none()
            && (needs.detach || needs.snapshot.is_some() || needs.create.is_some())
        {
            log::warn!(
                "IAM cannot see a node's tags, so this reaches volumes and backups with any {key}. If that tag tells services apart, print one for each, with --tag {key}=VALUE"
            );
        }
    }
    Ok(())
}

fn refuse_unlimited(spec: &VolumeSpec, needs: &VolumeNeeds) -> Result<()> {
    let selector = &spec.selector;
    // The mark of a restore names the selector with all of its values.
    let mut of_node = selector.node_tags.iter();
    if let Some(key) = of_node.find(|key| known(key, &selector.tags).value.is_none())
        && needs.restore.is_some()
    {
        let what =
            format!("nothing in {selector} would keep the policy from other services' restores");
        let fix = format!("Print one for each value, with --tag {key}=VALUE beside the other tags");
        return Err(Error::usage(what).fix(fix));
    }
    if is_limited(selector) {
        return warn_of_reach(selector, needs);
    }
    let fix = "Add a tag that only these volumes have, as in --tag KEY=VALUE";
    let harm = if needs.snapshot.is_some() || needs.restore.is_some() {
        "other services' backups"
    } else if spec.create {
        "deleting other services' new volumes"
    } else if needs.detach {
        "detaching other services' volumes"
    } else {
        log::warn!("with {selector}, the role may attach other services' free volumes. {fix}");
        return Ok(());
    };
    Err(Error::usage(format!(
        "nothing in {selector} would keep the policy from {harm}"
    ))
    .fix(fix))
}

/// The permission to associate an Elastic IP is also one to take it from its holder.
fn refuse_unlimited_addresses(spec: &VolumeSpec, needs: &AddressNeeds) -> Result<()> {
    for tags in [&needs.interface_tags, &needs.elastic_ip_tags] {
        let Some(TagFilter { key, .. }) = tags.first() else {
            continue;
        };
        if tags.iter().any(|tag| tag.value.is_some()) {
            continue;
        }
        let Some(own) = needs.selector_tags.first() else {
            let what = format!(
                "nothing in {} would keep the policy from other services' addresses",
                spec.selector
            );
            return Err(
                Error::usage(what).fix(format!("Add the volume's tag, as in --tag {key}=VALUE"))
            );
        };
        log::warn!(
            "the role may take any address that has the tag {key} and lacks {0}. Tag yours {own}, and add {0} to interface-tag or elastic-ip-tag",
            own.key
        );
    }
    Ok(())
}

fn snapshot_needs(backup: &BackupSettings, extras: &Extras<'_>) -> SnapshotNeeds {
    SnapshotNeeds {
        set_key: SET_TAG,
        seal_key: SEAL_TAG,
        deletes: extras.snapshot || backup.keep.is_set(),
        lock_days: backup.lock_days,
        copy_to: backup.copy_to.clone(),
        copy_key: backup.copy_kms_key.clone(),
    }
}

fn restore_needs(spec: &VolumeSpec) -> RestoreNeeds {
    let selector = &spec.selector;
    let key = fingerprints::selection(&selector.tags, selector.id.as_ref());
    let own_keys = [RESTORE_TAG, RUN_TAG, STAGE_TAG, VOID_TAG, CHECK_TAG].map(String::from);
    let extra_keys = spec.options.extra_tags.iter().map(|tag| tag.key.clone());
    RestoreNeeds {
        mark_key: RESTORE_TAG,
        mark_pattern: format!("1:*:{key}:*"),
        first_keys: extra_keys.chain(own_keys).collect(),
    }
}

fn create_needs(spec: &VolumeSpec) -> CreateNeeds {
    let mut own_keys = vec![CREATE_TAG];
    if spec.selector.pool {
        own_keys.push(SLOT_TAG);
    }
    if spec.creates_with_format_tag() {
        own_keys.push(FORMAT_TAG);
    }
    CreateNeeds {
        options: spec.options.clone(),
        own_keys,
        mark_key: CREATE_TAG,
        unused_prefix: PENDING_PREFIX,
        used_prefix: SETTLED_PREFIX,
        gives_way: !spec.selector.pool,
    }
}

fn address_needs(spec: &VolumeSpec) -> AddressNeeds {
    let (settings, selector) = (&spec.addresses, &spec.selector.tags);
    let name = settings
        .dns_name
        .as_ref()
        .map(|name| name.pattern(selector));
    let mut selector_tags = as_far_as_known(&settings.selector_keys, selector);
    selector_tags.retain(|tag| tag.value.is_some());
    selector_tags.extend_from_slice(&settings.shared_tags);
    AddressNeeds {
        selector_tags,
        name: settings.dns_zone.clone().zip(name),
        interface_tags: as_far_as_known(&settings.interface_tags, selector),
        elastic_ip_tags: as_far_as_known(&settings.elastic_ip_tags, selector),
        target_groups: settings.target_groups.clone(),
    }
}

fn as_far_as_known(keys: &[String], selector: &[TagFilter]) -> Vec<TagFilter> {
    keys.iter().map(|key| known(key, selector)).collect()
}

/// The key with the selector's value for it, or with any value.
fn known(key: &str, selector: &[TagFilter]) -> TagFilter {
    let found = selector
        .iter()
        .find(|tag| tag.key == key && tag.value.is_some());
    found.cloned().unwrap_or(TagFilter::any_value(key))
}
