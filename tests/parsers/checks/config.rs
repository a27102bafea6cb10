//! The input is volinit's TOML, one of the INI files, or clouds.yaml.

use volinit::testing::cloud::ini::{self, Dialect};
use volinit::testing::cloud::openstack::yaml::{self, Yaml};
use volinit::testing::config::{Config, Entry, Globals, VolumeSpec, file};
use volinit::testing::{Error, Exit, Result};

use super::quoted;

/// The seeds' password.
const SECRET: &str = "hunter2";

pub(crate) fn check(text: &str) -> bool {
    toml(text) | aws_ini(text) | cloud_conf(text) | clouds_yaml(text)
}

/// What the config says once `fill` has read into it. Checks what every accepted config must satisfy.
pub(crate) fn meaning(
    fill: impl FnOnce(&mut Config) -> Result<()>,
) -> Result<(Globals, Vec<VolumeSpec>)> {
    let mut config = Config::default();
    let volumes = fill(&mut config).and_then(|()| config.volumes());
    let volumes = volumes.inspect_err(|error| assert_eq!(error.exit, Exit::Usage))?;
    let mut taken = Vec::new();
    for volume in &volumes {
        assert!(!volume.selector.is_empty(), "it would match every volume");
        assert!(volume.disk.mount.is_some() || volume.selector.kops);
        assert!(volume.options.size_gib != Some(0));
        for target in volume.mount_points() {
            assert!(
                target.is_absolute()
                    && target.file_name().is_some()
                    && target.iter().all(|part| part != "..")
            );
            assert!(
                !taken.contains(target),
                "two mounts at {}",
                target.display()
            );
            taken.push(target.clone());
        }
    }
    Ok((config.globals, volumes))
}

fn toml(text: &str) -> bool {
    let Ok(read) = meaning(|config| config.add_text("f", text)) else {
        return false;
    };
    let lines = |entries: &[Entry]| -> String {
        let line = |same: &[Entry]| {
            let values: Vec<_> = same
                .iter()
                .map(|entry| quoted(&format!(" {} ", entry.value)))
                .collect();
            format!(
                "{} = [{}] # why\r\n",
                quoted(&same[0].key),
                values.join(",\n")
            )
        };
        entries.chunk_by(|a, b| a.key == b.key).map(line).collect()
    };
    let document = file::parse("f", text).unwrap();
    let tables = document
        .volumes
        .iter()
        .map(|table| format!("[volume.{}]\n{}", table.name, lines(&table.entries)));
    let respelled = lines(&document.globals) + &tables.collect::<String>();
    assert_eq!(meaning(|config| config.add_text("f", &respelled)), Ok(read));
    true
}

fn names_the_line_and_no_secret(error: &Error) {
    let message = error.to_string();
    assert!(
        error.exit == Exit::Usage && message.starts_with("line ") && !message.contains(SECRET),
        "{message}"
    );
}

fn aws_ini(text: &str) -> bool {
    let Ok(read) = ini::parse(text, Dialect::Aws).inspect_err(names_the_line_and_no_secret) else {
        return false;
    };
    // A command line keeps whatever follows it.
    let has_command = text.to_lowercase().contains("credential_process");
    let comment = if has_command { "" } else { "; why" };
    let untidy: String = text
        .lines()
        .map(|line| format!("  {line} \t{comment}\r\n\n# note\n"))
        .collect();
    assert_eq!(ini::parse(&untidy, Dialect::Aws), Ok(read));
    true
}

fn cloud_conf(text: &str) -> bool {
    let escaped = text
        .replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('\n', "\\n");
    let as_password = ini::parse(
        &format!("[Global]\npassword = \"{escaped}\" # why\n"),
        Dialect::Gcfg,
    )
    .unwrap();
    assert_eq!(as_password["global"]["password"], text);
    ini::parse(text, Dialect::Gcfg)
        .inspect_err(names_the_line_and_no_secret)
        .is_ok()
}

fn clouds_yaml(text: &str) -> bool {
    let Ok(read) = yaml::parse(text).inspect_err(names_the_line_and_no_secret) else {
        return false;
    };
    // Written out, aliases can pass the limits on depth and size.
    match yaml::parse(&flow_style(&read)) {
        Ok(again) => assert_eq!(again, read),
        Err(error) => assert!(error.to_string().contains("limit"), "{error}"),
    }
    read.entries().next().is_some()
}

fn flow_style(yaml: &Yaml) -> String {
    match yaml {
        Yaml::Null => "null".into(),
        Yaml::Text(text) => quoted(text),
        Yaml::List(items) => format!(
            "[{}]",
            items.iter().map(flow_style).collect::<Vec<_>>().join(", ")
        ),
        Yaml::Map(map) => {
            let entries = map
                .iter()
                .map(|(key, value)| format!("? {} : {}", quoted(key), flow_style(value)));
            format!("{{{}}}", entries.collect::<Vec<_>>().join(", "))
        }
    }
}
