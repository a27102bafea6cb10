//! Which units a name in `before` stands for. Holding back that name alone is often not enough.

use std::path::PathBuf;

use super::system::System;
use crate::error::{Error, Result};
use crate::text::is_alphanumeric_or;

/// Units that the volume's unit itself follows, directly or not.
const EARLY_UNITS: [&str; 21] = [
    "NetworkManager-wait-online.service",
    "NetworkManager.service",
    "basic.target",
    "cloud-init-local.service",
    "cloud-init-main.service",
    "cloud-init-network.service",
    "cloud-init.service",
    "cryptsetup.target",
    "dbus-broker.service",
    "dbus.service",
    "local-fs-pre.target",
    "local-fs.target",
    "network-online.target",
    "network-pre.target",
    "network.target",
    "networking.service",
    "paths.target",
    "slices.target",
    "sockets.target",
    "swap.target",
    "sysinit.target",
];
/// They start everything, and so the logins by which a missing volume could be seen to.
const BOOT_TARGETS: [&str; 3] = ["default.target", "graphical.target", "multi-user.target"];
/// A service's target may want these, but their services are the machine's.
const MACHINE_TARGETS: [&str; 10] = [
    "cloud-config.target",
    "cloud-init.target",
    "getty.target",
    "nss-lookup.target",
    "nss-user-lookup.target",
    "remote-fs.target",
    "rpcbind.target",
    "time-set.target",
    "time-sync.target",
    "timers.target",
];
const TRIGGER_KINDS: [&str; 3] = ["socket", "timer", "path"];
const LISTEN_KEYS: [&str; 4] = [
    "ListenDatagram",
    "ListenFIFO",
    "ListenSequentialPacket",
    "ListenStream",
];

/// A socket, timer or path unit that starts a service.
pub(crate) struct Trigger {
    pub unit: String,
    /// Whether it starts at boot, and so should start again with the volume.
    pub is_enabled: bool,
    /// The files on which a socket listens.
    pub paths: Vec<PathBuf>,
}

/// Refuses a `before` unit that systemd would not know, or that would close an ordering cycle.
pub(crate) fn check_dependant(unit: &str) -> Result<()> {
    let (what, fix) = if !is_unit(unit, &["service", "target"]) {
        (
            "is not the name of a service or target",
            "Give the whole name, such as \"etcd.service\". For a socket or a timer, name the service that it starts",
        )
    } else if is_early(unit) {
        (
            "cannot wait for a volume: it starts before volinit's units, or is one of them",
            "Mount the volume from the initramfs if it is needed that early",
        )
    } else if BOOT_TARGETS.contains(&unit) {
        (
            "starts all of the machine's services, and they do not wait for it",
            "Name the services that use the volume",
        )
    } else {
        return Ok(());
    };
    Err(Error::usage(format!("before: {unit:?} {what}")).fix(fix))
}

impl System<'_> {
    /// `unit`, and then the services that would start without waiting for it.
    pub(crate) fn held_with(&self, unit: &str) -> Result<Vec<String>> {
        check_dependant(unit)?;
        if unit.ends_with(".target") && self.file_of(unit).is_none() {
            let what = format!("before: there is no {unit}, so its services cannot be held back");
            return Err(Error::usage(what).fix("Install it first, or name its services instead"));
        }
        let mut held = vec![unit.to_owned()];
        let mut next = 0;
        while let Some(outer) = held.get(next) {
            self.refuse_early(outer)?;
            for inner in self.members_of(outer) {
                let is_own = check_dependant(&inner).is_ok() && !MACHINE_TARGETS.contains(&&*inner);
                if is_own && !held.contains(&inner) {
                    held.push(inner);
                }
            }
            next += 1;
        }
        Ok(held)
    }

    /// Making it wait would close an ordering cycle, which systemd breaks by leaving out the network.
    pub(super) fn refuse_early(&self, unit: &str) -> Result<()> {
        let mut later = self.words(unit, &["Before"]);
        let network = ["network.target", "network-online.target"].map(str::to_owned);
        later.extend(network.into_iter().filter(|target| {
            let mut members = self.pulled_in_by(target).into_iter();
            members.any(|member| member == unit)
        }));
        match later.iter().find(|other| EARLY_UNITS.contains(&&***other)) {
            Some(early) => Err(Error::usage(format!(
                "before: {unit} cannot wait for a volume, since it starts before {early}"
            ))
            .fix("Name only the services that use the volume, or mount that from the initramfs")),
            None => Ok(()),
        }
    }

    /// Left running, one of them would undo a stop of the volume's unit.
    pub(super) fn triggers_of(&self, services: &[String]) -> Vec<Trigger> {
        let enabled = self.enabled();
        let mut candidates = [self.names(), enabled.clone()].concat();
        for service in services {
            let stem = service.trim_end_matches(".service");
            candidates.extend(TRIGGER_KINDS.map(|kind| format!("{stem}.{kind}")));
        }
        let mut triggers: Vec<Trigger> = Vec::new();
        for unit in candidates {
            if let Some(service) = self.triggered_by(&unit)
                && services.iter().any(|held| self.covers(held, &service))
                && triggers.iter().all(|known| known.unit != unit)
            {
                let paths = self.words(&unit, &LISTEN_KEYS).into_iter();
                triggers.push(Trigger {
                    is_enabled: !unit.contains("@.") && enabled.contains(&unit),
                    paths: paths.map(PathBuf::from).collect(),
                    unit,
                });
            }
        }
        triggers
    }

    /// Whether a drop-in for `held` applies to `service`, under whichever of its names.
    fn covers(&self, held: &str, service: &str) -> bool {
        let is_instance = held.contains('@') && !held.contains("@.");
        held == service || !is_instance && self.file_name_of(held) == self.file_name_of(service)
    }

    fn members_of(&self, unit: &str) -> Vec<String> {
        if let Some(stem) = unit.strip_suffix(".service") {
            // Debian's postgresql.service is such an umbrella: it runs nothing itself.
            let template = format!("{stem}@.service");
            let wholes = self.words(&template, &["PartOf"]);
            let runs_nothing = self.words(unit, &["ExecStart"]) == ["/bin/true"];
            let is_umbrella = !stem.contains('@')
                && self.file_of(&template).is_some()
                && (runs_nothing || wholes.iter().any(|whole| whole == unit));
            return Vec::from_iter(is_umbrella.then_some(template));
        }
        let pulled = self.pulled_in_by(unit).into_iter();
        Vec::from_iter(pulled.map(|member| self.triggered_by(&member).unwrap_or(member)))
    }

    /// `None` unless `unit` is a socket, timer or path unit that exists.
    fn triggered_by(&self, unit: &str) -> Option<String> {
        if !is_unit(unit, &TRIGGER_KINDS) {
            return None;
        }
        self.file_of(unit)?;
        let (stem, _) = unit.rsplit_once('.')?;
        if let Some(named) = self.words(unit, &["Service", "Unit"]).pop() {
            return Some(named);
        }
        let accept = self.words(unit, &["Accept"]).pop().unwrap_or_default();
        if ["yes", "true", "on", "1"].contains(&&*accept.to_ascii_lowercase()) {
            return Some(format!("{}@.service", stem.split('@').next()?));
        }
        Some(format!("{stem}.service"))
    }
}

fn is_unit(unit: &str, kinds: &[&str]) -> bool {
    let Some((stem, kind)) = unit.rsplit_once('.') else {
        return false;
    };
    kinds.contains(&kind)
        && unit.len() <= 250
        && stem.starts_with(|first: char| first.is_ascii_alphanumeric())
        && is_alphanumeric_or(stem, ":-_.\\@")
}

fn is_early(unit: &str) -> bool {
    let is_systemds = unit.starts_with("systemd-")
        && !unit.starts_with("systemd-nspawn@")
        && unit != "systemd-user-sessions.service";
    is_systemds || EARLY_UNITS.contains(&unit) || unit.starts_with("volinit-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_late_services_and_targets_can_wait() {
        for unit in [
            "etcd.service",
            "postgresql@15-main.service",
            "postgresql@.service",
            "app.target",
        ] {
            assert_eq!(check_dependant(unit), Ok(()));
        }
        for unit in [
            "etcd",
            "../a.service",
            "a b.service",
            "a.socket",
            "local-fs.target",
            "multi-user.target",
            "systemd-journald.service",
        ] {
            assert!(check_dependant(unit).is_err(), "{unit}");
        }
    }
}
