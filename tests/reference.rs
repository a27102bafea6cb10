//! The keys in docs/reference.md against the table of settings.

use std::collections::BTreeSet;

use volinit::testing::config::volume_settings;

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

    let without_flags = volume_settings::GROUPS
        .iter()
        .filter(|group| !group.has_flags);
    let keys: BTreeSet<_> = without_flags
        .flat_map(|group| group.settings)
        .map(|setting| setting.name)
        .collect();
    assert_eq!(explained, keys);
}
