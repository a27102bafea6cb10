//! The keys in docs/reference.md against the table of settings.

use std::collections::BTreeSet;

use volinit::testing::config::setting::SettingGroup;
use volinit::testing::config::{backup, volume_settings};

#[test]
fn the_keys_that_have_no_flag_are_the_ones_explained() {
    let page = include_str!("../docs/reference.md");
    let section = page
        .split("\n## ")
        .find(|section| section.starts_with("The config file"))
        .unwrap();
    let first_cells = section
        .lines()
        .filter_map(|row| row.strip_prefix("| `")?.split_once("` |"));
    let explained: BTreeSet<_> = first_cells
        .map(|(cell, _)| cell)
        .filter(|cell| {
            cell.bytes()
                .all(|byte| byte.is_ascii_lowercase() || byte == b'-')
        })
        .collect();

    let keys = without_flags(volume_settings::GROUPS).chain(without_flags(backup::GROUPS));
    assert_eq!(explained, keys.collect());
}

fn without_flags<T>(groups: &[&SettingGroup<T>]) -> impl Iterator<Item = &'static str> {
    let groups = groups.iter().filter(|group| !group.has_flags);
    groups
        .flat_map(|group| group.settings)
        .map(|setting| setting.name)
}
