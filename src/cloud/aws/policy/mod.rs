//! The IAM policy that allows a config's needs, and nothing else. It asks nobody.

mod addresses;
mod statement;

use self::statement::{Policy, Statement, arn, exactly, without_wildcards};
use super::region;
use crate::cloud::needs::{CreateNeeds, Needs, SnapshotNeeds, VolumeNeeds};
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
        writer.allow_volume(volume);
    }
    if needs.completes_hooks {
        writer.allow_hooks();
    }
    for key in &needs.keys {
        writer.allow_key(key);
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
    fn allow_volume(&mut self, needs: &VolumeNeeds) {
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
        if let Some(snapshot) = &needs.snapshot {
            self.allow_snapshots(needs, snapshot);
        }
    }

    fn allow_snapshots(&mut self, needs: &VolumeNeeds, snapshot: &SnapshotNeeds) {
        const TAKE: [&str; 2] = ["ec2:CreateSnapshot", "ec2:CreateSnapshots"];
        let of_a_set = [TagFilter::any_value(snapshot.set_key)];
        let own = [needs.tags.as_slice(), &of_a_set].concat();
        self.on_matches(needs, &TAKE, |statement| statement);
        for statement in [
            self.on(&TAKE, "snapshot/*")
                .when_tagged(REQUEST_TAG, &of_a_set),
            self.on(&["ec2:CreateSnapshots"], "instance/*")
                .when_tagged(RESOURCE_TAG, &needs.instance_tags),
            self.on(&["ec2:CreateTags"], "snapshot/*").when(
                "StringEquals",
                "ec2:CreateAction",
                ["CreateSnapshot", "CreateSnapshots"],
            ),
            self.on(&["ec2:CreateTags"], "snapshot/*")
                .when_tagged(RESOURCE_TAG, &own)
                .with_only_tag_keys([snapshot.seal_key]),
            self.on(&["ec2:DeleteSnapshot"], "snapshot/*")
                .when_tagged(RESOURCE_TAG, &own),
        ] {
            self.policy.add(statement);
        }
    }

    fn allow_create(&mut self, needs: &VolumeNeeds, create: &CreateNeeds) {
        let action = if create.options.from_volume.is_some() {
            "ec2:CopyVolumes"
        } else {
            "ec2:CreateVolume"
        };
        let keys = needs
            .tags
            .iter()
            .chain(&create.options.extra_tags)
            .map(|tag| tag.key.as_str())
            .chain(create.own_keys.iter().copied());
        let make = self
            .on(&[action], "volume/*")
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

    fn allow_key(&mut self, key: &str) {
        self.policy.add(self.on_key(&["kms:DescribeKey"], key));
        self.policy.add(
            self.on_key(&KEY_USES, key)
                .when("StringLike", "kms:ViaService", "ec2.*"),
        );
        self.policy.add(self.on_key(&["kms:CreateGrant"], key).when(
            "Bool",
            "kms:GrantIsForAWSResource",
            "true",
        ));
    }

    fn on_key(&self, actions: &[&'static str], key: &str) -> Statement {
        let (account, name) = match key.rsplit_once(':') {
            Some((account, name)) if key.starts_with("arn:") => {
                (without_wildcards(account) + ":", name)
            }
            _ => (arn(self.region, "kms", ""), key),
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
        Statement::allow(
            actions,
            format!(
                "{account}key/{}",
                without_wildcards(name.trim_start_matches("key/"))
            ),
        )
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
        if needs.alternative_keys.is_empty() {
            self.policy.add(narrow(
                self.on(actions, &resource)
                    .when_tagged(RESOURCE_TAG, &needs.tags),
            ));
        }
        // A statement's conditions must all hold, so each alternative takes a statement.
        for key in needs.alternative_keys {
            let tags = [needs.tags.as_slice(), &[TagFilter::any_value(*key)]].concat();
            self.policy.add(narrow(
                self.on(actions, &resource).when_tagged(RESOURCE_TAG, &tags),
            ));
        }
    }
}
