//! Telling the service about its volumes: variables, an environment file, and exec.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use crate::error::{Error, Exit, OrExit, Result};
use crate::files;
use crate::steps::report::Report;

const PREFIX: &str = "VOLINIT_";

type Variables = BTreeMap<String, String>;

/// Writes each `env-file` with the variables of the volumes that name it.
pub fn write_env_files(reports: &[Report]) -> Result<()> {
    let mut by_file = BTreeMap::<&PathBuf, Vec<&Report>>::new();
    for report in reports {
        report
            .env_file
            .iter()
            .for_each(|path| by_file.entry(path).or_default().push(report));
    }
    by_file.retain(|_, reports| reports.iter().all(|report| report.error.is_none()));
    by_file.into_iter().try_for_each(|(path, reports)| {
        let lines: String = variables(&reports)
            .iter()
            .map(|(name, value)| format!("{name}={}\n", quote(value)))
            .collect();
        files::write_atomically(path, lines.as_bytes())
            .or_exit(Exit::Other, || format!("cannot write {}", path.display()))
    })
}

/// Becomes `program`, and so returns only if that fails.
pub fn exec(program: &OsString, arguments: &[OsString], reports: &[Report]) -> Error {
    let mounted: Vec<_> = reports
        .iter()
        .filter(|report| report.error.is_none())
        .collect();
    log::info!("handing off to {}", program.display());
    let cause = Command::new(program)
        .args(arguments)
        .envs(variables(&mounted))
        .exec();
    let exit = if cause.kind() == ErrorKind::NotFound {
        Exit::CommandNotFound
    } else {
        Exit::CommandNotRunnable
    };
    Error::new(exit, format!("cannot run {}: {cause}", program.display()))
        .fix("Check its path and mode; the volumes stay mounted")
}

/// Every name starts with the prefix, so a tag can never set a variable such as `PATH`.
fn variables(reports: &[&Report]) -> Variables {
    let named = reports.iter().filter_map(|report| {
        Some((
            format!("{PREFIX}{}_", identifier(report.name.as_ref()?)),
            *report,
        ))
    });
    let prefixed: Vec<_> = named
        .chain(reports.first().map(|first| (PREFIX.to_owned(), *first)))
        .collect();
    let mut variables = Variables::new();
    // Tags go first, so that none can stand in for one of the facts.
    for of in [tags, facts] {
        for (prefix, report) in &prefixed {
            variables.extend(
                of(report)
                    .into_iter()
                    .map(|(name, value)| (format!("{prefix}{name}"), value.replace('\0', ""))),
            );
        }
    }
    variables
}

fn tags(report: &Report) -> Vec<(String, String)> {
    let tags = report.volume.iter().flat_map(|volume| &volume.tags);
    tags.map(|(key, value)| (format!("TAG_{}", identifier(key)), value.clone()))
        .collect()
}

fn facts(report: &Report) -> Vec<(String, String)> {
    let path = |path: &Option<PathBuf>| {
        Some(
            path.as_ref()
                .map(|path| path.display().to_string())
                .unwrap_or_default(),
        )
    };
    let membership = report.membership().unwrap_or_default();
    let etcd = membership
        .etcd
        .iter()
        .find(|etcd| etcd.cluster == "main")
        .or(membership.etcd.first());
    let facts = [
        (
            "VOLUME_ID",
            report.volume.as_ref().map(|volume| volume.id.clone()),
        ),
        ("DEVICE", path(&report.device)),
        ("MOUNT", path(&report.mount)),
        ("FORMATTED", Some(u8::from(report.formatted).to_string())),
        ("CLUSTER", report.kops_cluster.clone()),
        ("PRIVATE_IP", report.private_ip.clone()),
        ("MASTER_ID", membership.master_id.map(|id| id.to_string())),
        ("ETCD_CLUSTER", etcd.map(|etcd| etcd.cluster.clone())),
        ("ETCD_MEMBER", etcd.map(|etcd| etcd.member.clone())),
        ("ETCD_PEERS", etcd.map(|etcd| etcd.peers.join(","))),
    ];
    facts
        .into_iter()
        .filter_map(|(name, value)| Some((name.to_owned(), value?)))
        .collect()
}

fn identifier(text: &str) -> String {
    text.chars()
        .map(|character| {
            if character.is_ascii_alphanumeric() {
                character.to_ascii_uppercase()
            } else {
                '_'
            }
        })
        .collect()
}

/// In the one form that a shell and systemd read alike.
fn quote(value: &str) -> String {
    if value
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"/._-,:+@".contains(&byte))
    {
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
