//! The input is a kernel command line.

use volinit::testing::Result;
use volinit::testing::config::Cmdline;
use volinit::testing::config::{Config, Globals, VolumeSpec, globals, setting};

use super::config::meaning;
use super::quoted;

/// Longer lines are refused at one exact length, which added words would miss.
const SURELY_WHOLE: usize = 2000;

pub(crate) fn check(line: &str) -> bool {
    let read = from_line(line);
    if line.len() < SURELY_WHOLE && line.matches('"').count().is_multiple_of(2) {
        let among_others = from_line(&format!(
            "quiet x=\"a volinit.pool\" {line} ro -- volinit.tag=for-init"
        ));
        assert_eq!(
            among_others, read,
            "other programs' words changed the meaning"
        );
    }
    if line.len() < SURELY_WHOLE && !line.contains('"') && read.is_ok() {
        assert_eq!(
            from_file(line),
            read,
            "the same settings mean something else in a file"
        );
    }
    read.is_ok()
}

fn from_line(line: &str) -> Result<(Globals, Vec<VolumeSpec>)> {
    meaning(|config| {
        let cmdline = Cmdline::parse(line)?;
        assert!(
            cmdline
                .init
                .iter()
                .chain(&cmdline.setup)
                .all(|program| program.is_absolute())
        );
        cmdline.add_to(config)
    })
}

fn from_file(line: &str) -> Result<(Globals, Vec<VolumeSpec>)> {
    let words = line
        .split_ascii_whitespace()
        .take_while(|word| *word != "--");
    let mut keys: Vec<(String, Vec<String>)> = Vec::new();
    for setting in words.filter_map(|word| word.strip_prefix("volinit.")) {
        let (key, value) = setting.split_once('=').unwrap_or((setting, "true"));
        let key = key.replace('_', "-");
        match keys.iter_mut().find(|(known, _)| *known == key) {
            Some((_, values)) => values.push(quoted(value)),
            None => keys.push((key, vec![quoted(value)])),
        }
    }
    let (mut top, mut volume) = (String::new(), String::new());
    for (key, values) in keys
        .iter()
        .filter(|(key, _)| key != "init" && key != "setup")
    {
        let part = if setting::is_known(globals::GROUPS, key) {
            &mut top
        } else {
            &mut volume
        };
        *part += &format!("{key} = [{}]\n", values.join(", "));
    }
    let heading = if volume.is_empty() {
        ""
    } else {
        "[volume.cmdline]\n"
    };
    meaning(|config: &mut Config| {
        config.add_text(
            "the kernel command line",
            &format!("{top}{heading}{volume}"),
        )
    })
}
