//! The input is `KEY=VALUE|KEY=VALUE`. It also decides the fields of each tag that volinit writes.

use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

use volinit::testing::VolumeId;
use volinit::testing::backup::sets::{self, Label};
use volinit::testing::cloud::labels::{LabelRules, read};
use volinit::testing::cloud::{CloudSettings, TagFilter, Tags, registry};
use volinit::testing::tags::{self, Ballot, MoveStage, RestoreMark, RestoreRole, Void};

static HETZNER: LazyLock<LabelRules> = LazyLock::new(|| rules_of("hetzner"));
static GOOGLE: LazyLock<LabelRules> = LazyLock::new(|| rules_of("gce"));

fn rules_of(cloud: &str) -> LabelRules {
    let open = registry::named(cloud).unwrap().open;
    let provider = open(&CloudSettings::default(), Path::new("/nonexistent")).unwrap();
    provider.profile().tag_limits.labels.unwrap()
}

pub(crate) fn check(text: &str) -> bool {
    let number = u64::from_str_radix(&sets::digest(vec![text]), 16).unwrap();
    for tags in tags_of_a_create(number) {
        assert!(come_back(&HETZNER, &tags) && come_back(&GOOGLE, &tags));
    }
    let of_backups = tags_of_backups(number);
    // One at a time keeps a run quick.
    let own = &of_backups[number as usize % of_backups.len()];
    assert!(come_back(&GOOGLE, own), "{own:?}");
    assert!(come_back(&GOOGLE, &set_aside(own)), "{own:?}");

    let pairs = text.split('|').take(6);
    let pairs = pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    let given = Tags::from_iter(pairs.map(|(key, value)| (key.into(), value.into())));
    // Another tool may have written anything.
    read(&given);
    let mut is_understood = false;
    for rules in [&HETZNER, &GOOGLE] {
        let mut accepted = given.clone();
        accepted.retain(|key, value| come_back(rules, &tag(key, value)));
        assert!(come_back(rules, &accepted));
        for (key, value) in &accepted {
            a_change_touches_one_tag(rules, &accepted, key);
            come_back(rules, &set_aside(&tag(key, value)));
        }
        is_understood |= !accepted.is_empty();
    }
    is_understood
}

/// False if the tags are refused. Otherwise the cloud takes their labels, finds them, and gives the same tags back.
fn come_back(rules: &LabelRules, tags: &Tags) -> bool {
    let Ok(labels) = rules.spell(tags) else {
        return false;
    };
    assert_eq!(read(&labels), *tags);
    for (key, value) in &labels {
        assert!((rules.is_key)(key) && (rules.is_value)(value));
    }
    for (key, value) in tags {
        assert!(key.starts_with(tags::OWN_PREFIX) || labels[key] == *value);
        for filter in [TagFilter::equals(key, value), TagFilter::any_value(key)] {
            let narrowed = rules.narrow(&[filter]).unwrap().unwrap();
            assert!(TagFilter::all_match(&narrowed, &labels));
        }
    }
    true
}

fn a_change_touches_one_tag(rules: &LabelRules, tags: &Tags, key: &str) {
    let labels = rules.spell(tags).unwrap();
    let mut wanted = tags.clone();
    wanted.insert(key.into(), "x".into());
    assert_eq!(
        rules.change(&labels, &tag(key, "x"), &[]),
        rules.spell(&wanted)
    );
    wanted.remove(key);
    assert_eq!(
        rules.change(&labels, &Tags::new(), &[key.into()]),
        rules.spell(&wanted)
    );
}

fn tag(key: &str, value: &str) -> Tags {
    Tags::from([(key.into(), value.into())])
}

fn set_aside(tags: &Tags) -> Tags {
    let aside = |key| format!("{}{key}", tags::ASIDE_PREFIX);
    Tags::from_iter(tags.iter().map(|(key, value)| (aside(key), value.clone())))
}

/// As long as a fingerprint.
fn hex(number: u64) -> String {
    format!("{number:016x}{:016x}", !number)
}

fn tags_of_a_create(number: u64) -> [Tags; 4] {
    [
        tag(tags::CREATE_TAG, &tags::pending(&hex(number))),
        tag(tags::CREATE_TAG, &tags::settled(&hex(number))),
        tag(tags::SLOT_TAG, &(number as u32).to_string()),
        tag(tags::FORMAT_TAG, tags::FORMAT_ALLOWED),
    ]
}

fn tags_of_backups(number: u64) -> Vec<Tags> {
    let bit = |place: u32| number >> (place + 8) & 1 == 1;
    let id = VolumeId::new((number >> (number >> 58)).to_string());
    let now = UNIX_EPOCH + Duration::from_millis(number >> 22);
    let (name, scope) = (sets::new_name(now), format!("{number:016x}"));
    let member = sets::member_key(&id);
    let members = vec![member.clone(); 1 + (number >> 16) as usize % sets::MAX_MEMBERS];
    let label = Label {
        may_expire: bit(0),
        wants_lock: bit(1),
        wants_copy: bit(2),
        is_in_doubt: bit(3),
        may_be_torn: bit(4),
        lineages: scope.repeat(bit(5).into()),
        branch: scope.repeat(bit(6).into()),
        earlier_eras: vec![scope[..8].into(); (number >> 24) as usize % (sets::MOST_ERAS + 1)],
        member: member.repeat(bit(7).into()),
        selector: hex(number).repeat(bit(7).into()),
        moment: bit(7).then_some(now),
    };
    let mark = RestoreMark {
        role: [RestoreRole::Old, RestoreRole::Draft, RestoreRole::New][(number >> 32) as usize % 3],
        selector: hex(number),
        source: if bit(0) { name.clone() } else { id.to_string() },
    };
    let ballot = Ballot::after([].into_iter(), now);
    vec![
        sets::tags(&name, &scope, &members),
        label.tag(),
        mark.tag(),
        ballot.tag(),
        Void::Asked.tag(ballot),
        Void::Confirmed.tag(ballot),
        tag(tags::FROM_SET_TAG, &tags::from_set(&name, &id)),
        tag(tags::REQUEST_TAG, &tags::nonce()),
        MoveStage::Started.tag(),
        MoveStage::CalledOff.tag(),
        MoveStage::To(id.clone()).tag(),
        MoveStage::DraftOf(id.clone()).tag(),
        MoveStage::From(id).tag(),
    ]
}
