//! `volinit iam-policy`: the rights that a config's features need on AWS, and no others. It asks nobody.

mod statement;

use self::statement::{Policy, Statement, arn, exactly, without_wildcards};
use super::FORMAT_TAG;
use super::claim::{CREATE_TAG, SLOT_TAG, kops};
use crate::cloud::{ProviderKind, TagFilter, aws};
use crate::config::{Globals, LATEST, VolumeSpec};
use crate::disk::FormatPolicy;
use crate::error::{Error, Result};

/// IAM's limit for a managed policy. White space does not count.
const MAX_POLICY_CHARS: usize = 6144;
const RESOURCE_TAG: &str = "aws:ResourceTag";
const REQUEST_TAG: &str = "aws:RequestTag";

/// Rights that no setting of `up` implies.
pub struct Extras<'a> {
    pub detach: bool,
    /// The KMS keys of volumes and snapshots that exist already.
    pub keys: &'a [String],
}

pub fn iam_policy(globals: &Globals, specs: &[VolumeSpec], extras: &Extras<'_>) -> Result<String> {
    if globals
        .provider
        .is_some_and(|provider| provider != ProviderKind::Aws)
    {
        return Err(Error::usage("only AWS has IAM policies")
            .fix("Give --provider aws, if this config is for AWS too"));
    }
    let region = globals.cloud.region.as_deref();
    region.map(aws::check_region).transpose()?;
    let mut rights = Rights {
        policy: Policy::new(),
        region,
    };
    specs
        .iter()
        .for_each(|spec| rights.volume(spec, extras.detach));
    specs
        .iter()
        .filter_map(|spec| spec.options.kms_key.as_ref())
        .chain(extras.keys)
        .for_each(|key| rights.key(key));
    if let Some(role) = &globals.cloud.role_arn {
        log::info!(
            "the last statement is for the instance's own role, and the others are for {role}"
        );
        rights.policy.add(Statement::allow(
            &["sts:AssumeRole"],
            without_wildcards(role),
        ));
    }
    let text = rights.policy.to_text();
    if text.split_whitespace().map(str::len).sum::<usize>() > MAX_POLICY_CHARS {
        log::warn!(
            "a managed policy holds at most {MAX_POLICY_CHARS} characters; print one for each NAME"
        );
    }
    Ok(text)
}

struct Rights<'a> {
    policy: Policy,
    region: Option<&'a str>,
}

impl Rights<'_> {
    fn volume(&mut self, spec: &VolumeSpec, detach: bool) {
        self.policy
            .add(Statement::allow(&["ec2:DescribeVolumes"], "*"));
        if !spec.selector.no_attach {
            self.policy
                .add(Statement::allow(&["ec2:DescribeInstances"], "*"));
            let both = ["ec2:AttachVolume", "ec2:DetachVolume"];
            let actions = if detach || spec.detach_on_failure {
                &both[..]
            } else {
                &both[..1]
            };
            self.on_matches(spec, actions, |statement| statement);
            // The instance is a resource of these calls too, and does not have the volume's tags.
            self.policy.add(
                self.on(actions, "instance/*")
                    .when_tagged(RESOURCE_TAG, &node_tags(spec)),
            );
        }
        if spec.disk.format == FormatPolicy::Tagged {
            // A call that names no key would delete every tag.
            let only_that = |statement: Statement| {
                statement
                    .with_only_tag_keys([FORMAT_TAG.0])
                    .when_present("aws:TagKeys")
            };
            self.on_matches(spec, &["ec2:DeleteTags"], only_that);
        }
        if spec.create {
            self.create(spec);
            self.restore(spec);
        }
    }

    fn create(&mut self, spec: &VolumeSpec) {
        let (tags, options) = (tags(spec), &spec.options);
        let is_blank = options.from_snapshot.is_none() && options.from_volume.is_none();
        let own_keys = [
            Some(CREATE_TAG),
            spec.selector.pool.then_some(SLOT_TAG),
            (is_blank && spec.disk.format == FormatPolicy::Tagged).then_some(FORMAT_TAG.0),
        ];
        let action = if options.from_volume.is_some() {
            "ec2:CopyVolumes"
        } else {
            "ec2:CreateVolume"
        };
        let create = self
            .on(&[action], "volume/*")
            .when_tagged(REQUEST_TAG, &tags);
        let keys = tags
            .iter()
            .map(|tag| tag.key.as_str())
            .chain(own_keys.into_iter().flatten());
        self.policy.add(create.with_only_tag_keys(keys));
        let tag_new = self.on(&["ec2:CreateTags"], "volume/*");
        self.policy.add(tag_new.when(
            "StringEquals",
            "ec2:CreateAction",
            action.trim_start_matches("ec2:"),
        ));

        // The mark only goes from pending to settled, so a volume that is marked as used can never be deleted.
        let (mark, new_mark) = (
            format!("{RESOURCE_TAG}/{CREATE_TAG}"),
            format!("{REQUEST_TAG}/{CREATE_TAG}"),
        );
        self.on_matches(spec, &["ec2:CreateTags"], |statement| {
            statement
                .when_present(&mark)
                .when("StringLike", &new_mark, "settled:*")
                .with_only_tag_keys([CREATE_TAG])
        });
        self.on_matches(spec, &["ec2:DeleteVolume"], |statement| {
            statement.when("StringLike", &mark, "pending:*")
        });
    }

    /// The source is a resource of the call too.
    fn restore(&mut self, spec: &VolumeSpec) {
        let options = &spec.options;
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
                .when_tagged(RESOURCE_TAG, &tags(spec)),
            id => self.on(&["ec2:CreateVolume"], &format!("snapshot/{id}")),
        });
        if snapshot == LATEST || (options.iops_per_gib.is_some() && options.size_gib.is_none()) {
            self.policy
                .add(Statement::allow(&["ec2:DescribeSnapshots"], "*"));
        }
    }

    /// volinit calls only DescribeKey. EBS calls the others in its name.
    fn key(&mut self, key: &str) {
        const USES: [&str; 4] = [
            "kms:Decrypt",
            "kms:GenerateDataKeyWithoutPlaintext",
            "kms:ReEncryptFrom",
            "kms:ReEncryptTo",
        ];
        let (account, name) = match key.rsplit_once(':').filter(|_| key.starts_with("arn:")) {
            Some((account, name)) => (without_wildcards(account) + ":", name),
            None => (arn(self.region, "kms", ""), key),
        };
        // As a resource, an alias would stand for itself and not for its key.
        let on_key = |actions| match name.starts_with("alias/") {
            true => Statement::allow(actions, format!("{account}key/*")).when(
                "ForAnyValue:StringEquals",
                "kms:ResourceAliases",
                exactly(name),
            ),
            false => Statement::allow(
                actions,
                format!(
                    "{account}key/{}",
                    without_wildcards(name.trim_start_matches("key/"))
                ),
            ),
        };
        self.policy.add(on_key(&["kms:DescribeKey"]));
        self.policy
            .add(on_key(&USES).when("StringLike", "kms:ViaService", "ec2.*"));
        self.policy.add(on_key(&["kms:CreateGrant"]).when(
            "Bool",
            "kms:GrantIsForAWSResource",
            "true",
        ));
    }

    fn on(&self, actions: &[&'static str], resource: &str) -> Statement {
        Statement::allow(actions, arn(self.region, "ec2", resource))
    }

    /// Allows `actions` on the volumes that the selector can match.
    fn on_matches(
        &mut self,
        spec: &VolumeSpec,
        actions: &[&'static str],
        narrow: impl Fn(Statement) -> Statement,
    ) {
        let resource = format!("volume/{}", spec.selector.id.as_deref().unwrap_or("*"));
        // Conditions must all hold, so each of kops' role tags takes a statement.
        let roles = if spec.selector.kops {
            kops::ROLE_TAGS.map(Some).to_vec()
        } else {
            vec![None]
        };
        for role in roles {
            let tags: Vec<_> = tags(spec).into_iter().chain(role.map(any_value)).collect();
            self.policy.add(narrow(
                self.on(actions, &resource).when_tagged(RESOURCE_TAG, &tags),
            ));
        }
    }
}

fn any_value(key: &str) -> TagFilter {
    TagFilter {
        key: key.into(),
        value: None,
    }
}

/// IAM cannot compare a volume's tag with an instance's, so any value passes.
fn node_tags(spec: &VolumeSpec) -> Vec<TagFilter> {
    spec.selector
        .node_tags
        .iter()
        .map(|key| any_value(key))
        .collect()
}

fn tags(spec: &VolumeSpec) -> Vec<TagFilter> {
    [spec.selector.tags.clone(), node_tags(spec)].concat()
}
