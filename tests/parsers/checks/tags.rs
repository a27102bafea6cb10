//! The input is `KEY=VALUE|KEY=VALUE`, with `||` between volumes.

use std::collections::BTreeMap;
use std::path::Path;

use volinit::testing::cloud::aws::{Query, service};
use volinit::testing::cloud::{TagFilter, Tags, Volume};
use volinit::testing::config::{VolumeSpec, values};
use volinit::testing::kops::{self, KopsNode, Membership};
use volinit::testing::race::{self, Race};
use volinit::testing::tags::{CREATE_TAG, slot};
use volinit::testing::{Report, VolumeId, env_file, printable};

pub(crate) fn check(text: &str) -> bool {
    assert!(!printable(text).contains(char::is_control));
    if let Ok(filter) = values::tag(text) {
        assert_eq!(values::tag(&filter.to_string()), Ok(filter));
    }
    let volumes: Vec<Volume> = text.split("||").take(4).enumerate().map(volume).collect();
    for pool in [false, true] {
        one_survives_a_race(&volumes, pool);
    }
    filters_stay_text(&volumes[0].tags);
    variables_stay_text(&volumes[0]);
    membership(&volumes[0])
}

fn volume((number, text): (usize, &str)) -> Volume {
    let pairs = text
        .split('|')
        .map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    let mut volume = Volume {
        tags: pairs
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .collect(),
        ..Volume::undescribed(VolumeId::new(format!("vol-{number}")))
    };
    // No fuzzer guesses a hash.
    let purpose = Race {
        tags: &[],
        is_pool: false,
    }
    .purpose(slot(&volume.tags));
    if let Some(mark) = volume.tags.get_mut(CREATE_TAG) {
        *mark = mark.replace("PURPOSE", &purpose);
    }
    volume.name = volume.tags.get("Name").cloned();
    volume.zone = volume.tags.get("zone").cloned().unwrap_or_default();
    if volume.tags.contains_key("held") {
        volume.mark_attached_to("i-holder");
    }
    volume
}

fn one_survives_a_race(volumes: &[Volume], pool: bool) {
    let race = Race {
        tags: &[],
        is_pool: pool,
    };
    // Any one of them may be the volume that a run has just made.
    for created in volumes {
        let losers = race.losers(volumes, Some(&created.id));
        assert!(losers.len() < volumes.len());
        for loser in losers {
            assert!(!pool || loser.volume.attachments.is_empty());
            assert!(loser.volume.tags[CREATE_TAG].starts_with("pending:"));
        }
    }
    let open = race::open_slots(&Vec::from_iter(volumes), 3);
    assert!(open.len() <= 3_usize.saturating_sub(volumes.len()));
    assert!(
        volumes
            .iter()
            .filter_map(|volume| slot(&volume.tags))
            .all(|taken| !open.contains(&taken))
    );
}

fn filters_stay_text(tags: &Tags) {
    for (key, value) in tags.iter().take(3) {
        let query = Query::new(service::EC2, "DescribeVolumes")
            .with_tag_filters(&[TagFilter::equals(key, value)]);
        let form: Vec<_> = form_urlencoded::parse(query.encode().as_bytes())
            .into_owned()
            .skip(2)
            .collect();
        match &form[..] {
            [] => {}
            [(_, name), (_, pattern)] if name == "tag-key" => assert_eq!(&literal(pattern), key),
            [(_, name), (_, pattern)] => {
                assert_eq!((name, &literal(pattern)), (&format!("tag:{key}"), value))
            }
            _ => panic!("a tag added parameters: {form:?}"),
        }
    }
}

/// The one text that an EC2 filter matches.
fn literal(pattern: &str) -> String {
    let mut characters = pattern.chars();
    let next = || match characters.next()? {
        '*' | '?' => panic!("{pattern:?} has a wildcard"),
        '\\' => Some(characters.next().unwrap()),
        plain => Some(plain),
    };
    std::iter::from_fn(next).collect()
}

fn variables_stay_text(volume: &Volume) {
    // With this name, the volume's facts and its tags share a prefix.
    let spec = VolumeSpec {
        name: Some("tag".into()),

        ..VolumeSpec::default()
    };
    let report = Report {
        volume: Some(volume.clone()),
        kops: Some(KopsNode {
            cluster: "c".into(),
            private_ip: None,
            etcd_clusters: Vec::new(),
        }),
        ..Report::new(&spec)
    };
    let text = env_file(&[&report]);

    let variables = as_a_shell_reads(&text);
    assert!(
        text.lines()
            .all(|line| line.starts_with("VOLINIT_") || line.starts_with('"')),
        "{text}"
    );
    assert_eq!(
        [
            &variables["VOLINIT_VOLUME_ID"],
            &variables["VOLINIT_TAG_VOLUME_ID"]
        ],
        [volume.id.as_str(); 2]
    );
    for (name, value) in &variables {
        assert!(
            name.starts_with("VOLINIT_")
                && name
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        );
        let is_a_tags_value = || {
            volume
                .tags
                .values()
                .any(|original| original.replace('\0', "") == *value)
        };
        assert!(
            !name.starts_with("VOLINIT_TAG_TAG_") || is_a_tags_value(),
            "{name} became {value:?}"
        );
    }
}

/// Panics on anything that a shell would expand, run or split.
fn as_a_shell_reads(mut text: &str) -> BTreeMap<&str, String> {
    let mut variables = BTreeMap::new();
    while let Some((name, rest)) = text.split_once('=') {
        let (mut value, mut in_quotes, mut characters) = (String::new(), false, rest.chars());
        loop {
            match characters.next().unwrap() {
                '"' => in_quotes = !in_quotes,
                '\n' if !in_quotes => break,
                '\\' if in_quotes => value.push(
                    characters
                        .next()
                        .filter(|next| "\"\\$`".contains(*next))
                        .unwrap(),
                ),
                special @ ('$' | '`' | '\0') => panic!("{special:?} is not escaped in {name}"),
                special if !in_quotes && " \t\r'\\;&|<>()~#".contains(special) => {
                    panic!("{special:?} is not quoted")
                }
                plain => value.push(plain),
            }
        }
        variables.insert(name, value);
        text = characters.as_str();
    }
    assert_eq!(text, "");
    variables
}

fn membership(volume: &Volume) -> bool {
    let mount = kops::mount_point(volume, Some(Path::new("/dev/null")));
    assert!(
        mount.parent() == Some(Path::new("/mnt"))
            && mount.to_string_lossy().starts_with("/mnt/master-")
    );
    let cluster = kops::cluster_of(&volume.tags).ok().flatten();
    assert!(
        cluster.is_none()
            || volume
                .tags
                .get("KubernetesCluster")
                .is_none_or(|old| cluster.as_ref() == Some(old))
    );

    let Ok(membership) = Membership::parse(&volume.tags) else {
        return false;
    };
    let mut tags = Tags::from_iter(
        membership
            .master_id
            .map(|id| ("k8s.io/master/id".to_owned(), id.to_string())),
    );
    for etcd in &membership.etcd {
        assert!(etcd.peers.contains(&etcd.member) && !etcd.member.is_empty());
        tags.insert(
            format!("k8s.io/etcd/{}", etcd.cluster),
            format!("{}/{}", etcd.member, etcd.peers.join(",")),
        );
    }
    assert_eq!(Membership::parse(&tags), Ok(membership));
    true
}
