//! The IAM policy that allows a config's needs, and nothing else. It asks nobody.

mod addresses;
mod restore;
mod sets;
mod statement;

use self::statement::{Policy, Statement, arn, exactly, without_wildcards};
use super::region;
use crate::cloud::needs::{CreateNeeds, Needs, VolumeNeeds};
use crate::cloud::{CloudSettings, LATEST, TagFilter, VolumeOptions};
use crate::error::Result;

/// IAM's limit for a managed policy. White space does not count.
const MAX_POLICY_CHARS: usize = 6144;
const RESOURCE_TAG: &str = "aws:ResourceTag";
const REQUEST_TAG: &str = "aws:RequestTag";
/// EBS does these with a volume's key, in the caller's name.
const KEY_USES: [&str; 4] = [
    "kms:Decrypt",
    "kms:GenerateDataKeyWithoutPlaintext",
    "kms:ReEncryptFrom",
    "kms:ReEncryptTo",
];

pub(crate) fn write(settings: &CloudSettings, needs: &Needs) -> Result<String> {
    let region = settings.region.as_deref();
    if let Some(region) = region {
        region::check(region)?;
    }
    let mut writer = PolicyWriter {
        policy: Policy::new(),
        region,
    };
    for volume in &needs.volumes {
        writer.allow_volume(volume)?;
    }
    if needs.completes_hooks {
        writer.allow_hooks();
    }
    if needs.awaits_drain {
        writer.allow_reading(&["autoscaling:DescribeAutoScalingGroups"]);
    }
    for key in &needs.keys {
        writer.allow_key(region, key);
    }
    if let Some(role) = &settings.role_arn {
        log::info!(
            "the last statement is for the instance's own role, and the others are for {role}"
        );
        writer.policy.add(Statement::allow(
            &["sts:AssumeRole"],
            without_wildcards(role),
        ));
    }
    let text = writer.policy.to_text();
    if text.split_whitespace().map(str::len).sum::<usize>() > MAX_POLICY_CHARS {
        log::warn!(
            "a managed policy holds at most {MAX_POLICY_CHARS} characters; print one for each NAME"
        );
    }
    Ok(text)
}

/// A policy that is being written, for one region or for all.
struct PolicyWriter<'a> {
    policy: Policy,
    region: Option<&'a str>,
}

impl PolicyWriter<'_> {
    fn allow_volume(&mut self, needs: &VolumeNeeds) -> Result<()> {
        self.allow_reading(&["ec2:DescribeSnapshots", "ec2:DescribeVolumes"]);
        if needs.attach {
            self.allow_reading(&["ec2:DescribeInstances"]);
            let mut actions = vec!["ec2:AttachVolume"];
            if needs.detach {
                actions.push("ec2:DetachVolume");
            }
            self.on_matches(needs, &actions, |statement| statement);
            // The instance is a resource of these calls too, and does not have the volume's tags.
            self.policy.add(
                self.on(&actions, "instance/*")
                    .when_tagged(RESOURCE_TAG, &needs.instance_tags),
            );
        }
        if let Some(key) = needs.remove_tag {
            // A call that names no key would delete every tag.
            self.on_matches(needs, &["ec2:DeleteTags"], |statement| {
                statement
                    .with_only_tag_keys([key])
                    .when_present("aws:TagKeys")
            });
        }
        if let Some(create) = &needs.create {
            self.allow_create(needs, create);
            self.allow_source(&needs.tags, &create.options);
        }
        self.allow_addresses(needs);
        if let Some(restore) = &needs.restore {
            self.allow_restore(needs, restore);
        }
        if let Some(snapshot) = &needs.snapshot {
            self.allow_sets(needs, snapshot)?;
        }
        Ok(())
    }

    fn allow_create(&mut self, needs: &VolumeNeeds, create: &CreateNeeds) {
        // A new volume's ID is a plain `*`. As a wildcard, that would also cover any source of a copy.
        let (action, new) = match create.options.from_volume {
            Some(_) => ("ec2:CopyVolumes", "volume/${*}"),
            None => ("ec2:CreateVolume", "volume/*"),
        };
        let keys = needs
            .tags
            .iter()
            .chain(&create.options.extra_tags)
            .map(|tag| tag.key.as_str())
            .chain(create.own_keys.iter().copied());
        let make = self
            .on(&[action], new)
            .when_tagged(REQUEST_TAG, &needs.tags);
        self.policy.add(make.with_only_tag_keys(keys));
        let tag_new = self.on(&["ec2:CreateTags"], "volume/*");
        self.policy.add(tag_new.when(
            "StringEquals",
            "ec2:CreateAction",
            action.trim_start_matches("ec2:"),
        ));

        // The mark only goes from unused to used, so a volume that has been used can never be deleted.
        let mark = format!("{RESOURCE_TAG}/{}", create.mark_key);
        let new_mark = format!("{REQUEST_TAG}/{}", create.mark_key);
        self.on_matches(needs, &["ec2:CreateTags"], |statement| {
            statement
                .when_present(&mark)
                .when("StringLike", &new_mark, format!("{}*", create.used_prefix))
                .with_only_tag_keys([create.mark_key])
        });
        let mut on_unused = vec!["ec2:DeleteVolume"];
        if create.gives_way {
            on_unused.push("ec2:DetachVolume");
            let from_instance = self.on(&["ec2:DetachVolume"], "instance/*");
            self.policy
                .add(from_instance.when_tagged(RESOURCE_TAG, &needs.instance_tags));
        }
        self.on_matches(needs, &on_unused, |statement| {
            statement.when("StringLike", &mark, format!("{}*", create.unused_prefix))
        });
    }

    /// The source is a resource of the call too.
    fn allow_source(&mut self, tags: &[TagFilter], options: &VolumeOptions) {
        if let Some(id) = &options.from_volume {
            self.policy
                .add(self.on(&["ec2:CopyVolumes"], &format!("volume/{id}")));
        }
        let Some(snapshot) = options.from_snapshot.as_deref() else {
            return;
        };
        self.policy.add(match snapshot {
            LATEST => self
                .on(&["ec2:CreateVolume"], "snapshot/*")
                .when_tagged(RESOURCE_TAG, tags),
            id => self.on(&["ec2:CreateVolume"], &format!("snapshot/{id}")),
        });
    }

    fn allow_key(&mut self, region: Option<&str>, key: &str) {
        for statement in [
            on_key(&["kms:DescribeKey"], region, key),
            on_key_through_ebs(&KEY_USES, region, key),
            on_key(&["kms:CreateGrant"], region, key).when(
                "Bool",
                "kms:GrantIsForAWSResource",
                "true",
            ),
        ] {
            self.policy.add(statement);
        }
    }

    fn allow_reading(&mut self, actions: &[&'static str]) {
        self.policy.add(Statement::allow(actions, "*"));
    }

    fn on(&self, actions: &[&'static str], resource: &str) -> Statement {
        Statement::allow(actions, arn(self.region, "ec2", resource))
    }

    /// Allows `actions` on the volumes that the selector can match.
    fn on_matches(
        &mut self,
        needs: &VolumeNeeds,
        actions: &[&'static str],
        narrow: impl Fn(Statement) -> Statement,
    ) {
        let resource = match &needs.id {
            Some(id) => format!("volume/{id}"),
            None => "volume/*".to_owned(),
        };
        for tags in needs.tag_choices() {
            let statement = self.on(actions, &resource).when_tagged(RESOURCE_TAG, &tags);
            self.policy.add(narrow(statement));
        }
    }
}

fn on_key_through_ebs(actions: &[&'static str], region: Option<&str>, key: &str) -> Statement {
    on_key(actions, region, key).when("StringLike", "kms:ViaService", "ec2.*")
}

fn on_key(actions: &[&'static str], region: Option<&str>, key: &str) -> Statement {
    let (account, name) = match key.rsplit_once(':') {
        Some((account, name)) if key.starts_with("arn:") => {
            (without_wildcards(account) + ":", name)
        }
        _ => (arn(region, "kms", ""), key),
    };
    // As a resource, an alias would stand for itself and not for its key.
    if name.starts_with("alias/") {
        let any_key = Statement::allow(actions, format!("{account}key/*"));
        return any_key.when(
            "ForAnyValue:StringEquals",
            "kms:ResourceAliases",
            exactly(name),
        );
    }
    let id = without_wildcards(name.trim_start_matches("key/"));
    Statement::allow(actions, format!("{account}key/{id}"))
}
