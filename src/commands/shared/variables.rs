//! The variables that tell a service or a key command about volumes, and their form in an environment file.

use std::collections::BTreeMap;
use std::path::Path;

use super::report::Report;
use crate::acquire::kops;
use crate::config::{VolumeSpec, unit_of};
use crate::disk::{Key, Site};
use crate::text::is_alphanumeric_or;

/// Every name starts with this, so a tag can never set a variable such as `PATH`.
const PREFIX: &str = "VOLINIT_";

/// Each named volume's variables under its name, and the first volume's without a name too.
pub(crate) fn of(reports: &[&Report]) -> BTreeMap<String, String> {
    let mut prefixed = Vec::new();
    for report in reports {
        if let Some(name) = &report.name {
            prefixed.push((format!("{PREFIX}{}_", identifier(name)), report));
        }
    }
    if let Some(first) = reports.first() {
        prefixed.push((PREFIX.to_owned(), first));
    }

    let mut variables = BTreeMap::new();
    // Tags go first, so that none can stand in for one of the facts.
    for (prefix, report) in &prefixed {
        for (key, value) in report.volume.iter().flat_map(|volume| &volume.tags) {
            variables.insert(format!("{prefix}TAG_{}", identifier(key)), value.clone());
        }
    }
    for (prefix, report) in &prefixed {
        for (name, value) in facts(report) {
            variables.insert(format!("{prefix}{name}"), value);
        }
    }
    for value in variables.values_mut() {
        value.retain(|character| character != '\0');
    }
    variables
}

/// The volume's key, if it has LUKS. A command gets the variables of `report`, and the planned mount point.
pub(crate) fn key_of<'a>(spec: &'a VolumeSpec, site: Site<'a>, report: &Report) -> Option<Key<'a>> {
    let source = spec.disk.luks.as_ref()?;
    let report = Report {
        mount: kops::plan_for(spec, report.volume.as_ref(), site).mount,
        ..report.clone()
    };
    let unit = spec.name.as_deref().map(unit_of);
    let mut key = Key::new(source, site, unit, of(&[&report]));
    let (needed, mut others) = (
        source.paths(),
        spec.neighbours.iter().flat_map(|other| &other.paths),
    );
    key.is_on_other_volume = others.any(|other| needed.iter().any(|path| path.starts_with(other)));
    Some(key)
}

pub fn env_file(reports: &[&Report]) -> String {
    of(reports)
        .iter()
        .map(|(name, value)| format!("{name}={}\n", quote(value)))
        .collect()
}

fn facts(report: &Report) -> Vec<(&'static str, String)> {
    let mut facts = vec![
        ("DEVICE", path_or_empty(report.device.as_deref())),
        ("MOUNT", path_or_empty(report.mount.as_deref())),
        ("FORMATTED", u8::from(report.formatted).to_string()),
    ];
    if let Some(volume) = &report.volume {
        facts.push(("VOLUME_ID", volume.id.to_string()));
    }
    facts.extend(report.address.map(|ip| ("ADDRESS", ip.to_string())));
    facts.extend(report.dns_name.clone().map(|name| ("DNS_NAME", name)));
    let Some(node) = &report.kops else {
        return facts;
    };
    facts.push(("CLUSTER", node.cluster.clone()));
    if let Some(address) = &node.private_ip {
        facts.push(("PRIVATE_IP", address.clone()));
    }
    let membership = report.membership().unwrap_or_default();
    if let Some(id) = membership.master_id {
        facts.push(("MASTER_ID", id.to_string()));
    }
    let main = membership.etcd.iter().find(|etcd| etcd.cluster == "main");
    if let Some(etcd) = main.or(membership.etcd.first()) {
        facts.push(("ETCD_CLUSTER", etcd.cluster.clone()));
        facts.push(("ETCD_MEMBER", etcd.member.clone()));
        facts.push(("ETCD_PEERS", etcd.peers.join(",")));
    }
    facts
}

fn path_or_empty(path: Option<&Path>) -> String {
    path.unwrap_or(Path::new("")).display().to_string()
}

fn identifier(text: &str) -> String {
    text.to_ascii_uppercase()
        .replace(|character: char| !character.is_ascii_alphanumeric(), "_")
}

/// In the one form that a shell and systemd read alike.
fn quote(value: &str) -> String {
    if is_alphanumeric_or(value, "/._-,:+@") {
        return value.to_owned();
    }
    let mut quoted = String::from('"');
    for character in value.chars() {
        match character {
            '"' | '\\' | '$' | '`' => quoted.extend(['\\', character]),
            // The empty quotes keep a reader that goes by lines from seeing a new assignment.
            '\n' | '\r' => quoted.extend([character, '"', '"']),
            _ => quoted.push(character),
        }
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_shell_reads_back_exactly_what_was_quoted() {
        let mut random = fastrand::Rng::with_seed(1);
        let alphabet: Vec<_> = "a =\"'\\$`()#;%*~\n\r\té".chars().collect();
        let values: Vec<String> = (0..300)
            .map(|length| {
                (0..length % 12)
                    .filter_map(|_| random.choice(&alphabet))
                    .collect()
            })
            .collect();
        let script: String = values
            .iter()
            .map(|value| format!("V={}\nprintf '%s\\0' \"$V\"\n", quote(value)))
            .collect();
        let output = Command::new("sh").args(["-c", &script]).output().unwrap();
        assert_eq!(
            String::from_utf8(output.stdout)
                .unwrap()
                .split_terminator('\0')
                .collect::<Vec<_>>(),
            values
        );
    }

    #[test]
    fn no_line_of_a_value_looks_like_an_assignment() {
        assert_eq!(quote("a\nPATH=/x"), "\"a\n\"\"PATH=/x\"");
    }
}
