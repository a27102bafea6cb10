"""`volinit install`, with the machine's own systemd-analyze as the judge of the units."""

import json
import os
import re

import pytest
import yaml

from support import REPO
from support.node import Node

UNITS = "/etc/systemd/system"
EXAMPLE = (REPO / "examples/systemd/volinit.toml").read_text()
SERVICE = "[Service]\nExecStart=/bin/true\n"
TIMER = "volinit-backup.timer"


def scheduled(schedule: str, config: str = EXAMPLE) -> str:
    return f"{config}[backup]\nschedule = {json.dumps(schedule)}\n"


def volume(name: str, mount: str, before: str = "app.service") -> str:
    return f'[volume.{name}]\ntag = "{name}"\nmount = {json.dumps(mount)}\nbefore = "{before}"\n'


@pytest.fixture
def host(machine: Node) -> Node:
    machine.sh(f"mount -t tmpfs units {UNITS}")
    machine.write(f"{UNITS}/app.service", SERVICE)
    return machine


def tree(node: Node, directory: str = UNITS) -> dict[str, str]:
    top = node.path(directory)
    return {
        str(path.relative_to(top)): os.readlink(path) if path.is_symlink() else path.read_text()
        for path in top.rglob("*")
        if path.is_symlink() or path.is_file()
    }


def install(node: Node, config: str, *args: str) -> dict[str, str]:
    node.write("/etc/volinit.toml", config)
    node.run("install", *args).ok()
    return tree(node)


def as_systemd_reads(node: Node, unit: str) -> str:
    """Asserts that systemd has no complaint, and returns its dump of the unit."""
    verify = ["/usr/bin/systemd-analyze", "verify", "--man=no", unit]
    result = node.spawn(*verify).wait().ok()
    assert "volinit" not in result.stderr
    assert "cycle" not in result.stderr
    return node.spawn(*verify, env={"SYSTEMD_LOG_LEVEL": "debug"}).wait().ok().stdout


def test_a_service_requires_follows_and_asserts_its_volume(host: Node) -> None:
    host.write(f"{UNITS}/etcd.service", SERVICE)
    files = install(host, EXAMPLE)

    etcd = as_systemd_reads(host, "etcd.service")
    for fact in ("Requires: volinit-etcd.service", "After: volinit-etcd.service"):
        assert fact in etcd
    assert "AssertPathIsMountPoint: /var/lib/etcd" in etcd
    unit = as_systemd_reads(host, "volinit-etcd.service")
    assert "volinit up etcd --timeout never" in unit
    assert "volinit down etcd --keep-attached" in unit
    assert files["multi-user.target.wants/volinit-etcd.service"] == f"{UNITS}/volinit-etcd.service"
    as_systemd_reads(host, "multi-user.target")


def test_a_volume_starts_the_watch(host: Node) -> None:
    install(host, volume("v", "/srv/v"))
    assert "Wants: volinit-watch.timer" in as_systemd_reads(host, "volinit-v.service")
    assert "Triggers: volinit-watch.service" in as_systemd_reads(host, "volinit-watch.timer")
    assert "volinit watch" in as_systemd_reads(host, "volinit-watch.service")


def is_held_back(node: Node, unit: str) -> bool:
    dump = as_systemd_reads(node, unit).split(f"-> Unit {unit}:")[1].split("-> Unit")[0]
    return "Requires: volinit-v.service" in dump and "After: volinit-v.service" in dump


def test_a_target_stands_for_its_services(host: Node) -> None:
    own = ["wanted", "required", "continued", "linked", "dropped-in", "nested", "behind-socket", "db@"]
    for name in [*own, "commented", "chrony", "stranger"]:
        host.write(f"{UNITS}/{name}.service", SERVICE)
    host.write(
        f"{UNITS}/app@.target",
        "[Unit]\nWants = wanted.service db@%i.service inner.target door.socket time-sync.target\n"
        "Requires=required.service multi-user.target \\\n# a note\n continued.service\n"
        "#Wants=commented.service\n",
    )
    host.write(f"{UNITS}/app@main.target.d/more.conf", "[Unit]\nBindsTo=dropped-in.service\n")
    host.write(f"{UNITS}/inner.target", "[Unit]\nWants=nested.service app@main.target\n")
    host.write(f"{UNITS}/door.socket", "[Socket]\nListenStream=/run/door\nService=behind-socket.service\n")
    for target, service in [("app@main", "linked"), ("time-sync", "chrony"), ("multi-user", "stranger")]:
        host.sh(
            f"cd {UNITS}; mkdir -p {target}.target.wants; ln -s ../{service}.service {target}.target.wants"
        )

    files = install(host, volume("v", "/srv/v", "app@main.target"))
    held = {name.split(".service.d/")[0] for name in files if ".service.d/" in name}
    assert held == {name.replace("@", "@main") for name in own}
    assert is_held_back(host, "db@main.service") and not is_held_back(host, "db@other.service")


def test_check_fails_on_a_service_that_has_joined_the_target_since(host: Node) -> None:
    host.write(f"{UNITS}/app.target", "[Unit]\n")
    install(host, volume("v", "/srv/v", "app.target"))
    host.sh(f"cd {UNITS}; mkdir app.target.wants; ln -s ../app.service app.target.wants")
    late = "failed     units         v: app.service would start without the volume"
    assert late in host.run("check", "--provider", "local").stdout
    host.run("install").ok()
    assert late not in host.run("check", "--provider", "local").stdout
    assert is_held_back(host, "app.service")


def test_an_umbrella_stands_for_its_instances(host: Node) -> None:
    install(host, volume("v", "/srv/v", "postgresql.service"))
    assert is_held_back(host, "postgresql@15-main.service")


def test_what_triggers_a_service_stops_with_the_volume(host: Node) -> None:
    host.write(f"{UNITS}/each@.service", SERVICE)
    triggers = {
        "app.socket": "[Socket]\nListenStream=/run/app\n",
        "admin.socket": "[Socket]\nListenStream=/run/admin\nService=app.service\n",
        "each.socket": "[Socket]\nListenStream=/run/each\nAccept=yes\n",
        "nightly.timer": "[Timer]\nOnCalendar=daily\nUnit=each@night.service\n",
        "app.path": "[Path]\nPathExists=/run/go\n",
    }
    for name, text in triggers.items():
        host.write(f"{UNITS}/{name}", text)
    host.write(f"{UNITS}/app.timer", "[Timer]\nOnCalendar=daily\nUnit=other.service\n")
    host.sh(f"cd {UNITS}; mkdir sockets.target.wants; ln -s ../app.socket sockets.target.wants")
    config = '[volume.v]\ntag = "v"\nmount = "/srv/v"\nbefore = ["app.service", "each@.service"]\n'
    files = install(host, config)

    assert {name.split(".d/")[0] for name, text in files.items() if "PartOf=volinit-v" in text} == {*triggers}
    assert "PartOf: volinit-v.service" in as_systemd_reads(host, "app.socket")
    # Only what is enabled comes back with the volume.
    assert {name for name in triggers if f"Wants={name}" in files["volinit-v.service"]} == {"app.socket"}
    as_systemd_reads(host, "multi-user.target")


def test_the_sockets_of_an_alias_and_of_instances(host: Node) -> None:
    host.write(f"{UNITS}/app.socket", "[Socket]\nListenStream=/run/app\n")
    host.write(f"{UNITS}/db@.service", SERVICE)
    host.write(f"{UNITS}/db@.socket", "[Socket]\nListenStream=%i\n")
    host.sh(f"cd {UNITS}; ln -s app.service alias.service; mkdir sockets.target.wants")
    host.sh(f"ln -s ../db@.socket {UNITS}/sockets.target.wants/db@8001.socket")
    install(host, '[volume.v]\ntag = "v"\nmount = "/srv/v"\nbefore = ["alias.service", "db@.service"]\n')
    for socket in ("app.socket", "db@8001.socket", "db@8002.socket"):
        assert "PartOf: volinit-v.service" in as_systemd_reads(host, socket)
    assert "Wants=db@8001.socket" in tree(host)["volinit-v.service"]


def test_a_socket_on_the_volume_waits_for_it(host: Node) -> None:
    host.write(f"{UNITS}/app.socket", "[Socket]\nListenStream=/srv/v/app.sock\n")
    host.sh(f"cd {UNITS}; mkdir sockets.target.wants; ln -s ../app.socket sockets.target.wants")
    install(host, volume("v", "/srv/v"))
    assert is_held_back(host, "app.socket")
    as_systemd_reads(host, "multi-user.target")


@pytest.mark.parametrize("before", ["app.target", "firewall.service"])
def test_a_service_that_precedes_the_network_is_refused(host: Node, before: str) -> None:
    host.write(f"{UNITS}/firewall.service", f"[Unit]\nBefore=network-pre.target\n{SERVICE}")
    host.write(f"{UNITS}/app.target", "[Unit]\nWants=app.service firewall.service\n")
    host.write("/etc/volinit.toml", volume("v", "/srv/v", before))
    host.run("install").expect(2, "firewall.service", "network-pre.target")


def test_a_timeout_in_the_config_is_left_to_hold(host: Node) -> None:
    assert "--timeout" not in install(host, 'timeout = "1h"\n' + EXAMPLE)["volinit-etcd.service"]


def test_an_optional_volume_does_not_hold_up_the_boot_for_ever(host: Node) -> None:
    assert "--timeout" not in install(host, EXAMPLE + "optional = true\n")["volinit-etcd.service"]


def test_a_schedule_gives_a_timer_that_starts_no_volume(host: Node) -> None:
    plain = install(host, EXAMPLE)
    files = install(host, 'timeout = "1m"\n' + scheduled("Mon..Fri 03:00 Europe/Berlin"))
    assert files[f"timers.target.wants/{TIMER}"] == f"{UNITS}/{TIMER}"
    timer = as_systemd_reads(host, TIMER)
    for fact in ("OnCalendar: Mon..Fri *-*-* 03:00:00 Europe/Berlin", "Persistent: yes"):
        assert fact in timer
    service = as_systemd_reads(host, "volinit-backup.service")
    assert "volinit snapshot create --timeout 20h" in service
    assert "ConditionPathIsMountPoint: /var/lib/etcd" in service
    assert re.findall(r"(\w+): volinit-etcd.service", service) == ["After", "References"]
    assert f"Wants: {TIMER}" in as_systemd_reads(host, "volinit-etcd.service")
    as_systemd_reads(host, "multi-user.target")

    assert install(host, EXAMPLE) == plain
    assert install(host, scheduled("daily", "")) == {"app.service": SERVICE}


def test_check_compares_the_timer(host: Node) -> None:
    def check(schedule: str) -> str:
        host.write("/etc/volinit.toml", scheduled(schedule))
        return host.run("check", "--provider", "local").stdout

    assert f"{TIMER} is not installed" in check("daily")
    host.run("install").ok()
    assert TIMER not in check("daily")
    assert "volinit-backup.timer differs" in check("weekly")
    assert 'failed     config        the schedule "dayly"' in check("dayly")


def test_without_systemd_a_schedule_is_taken_on_trust(host: Node) -> None:
    host.write("/etc/volinit.toml", scheduled("daily"))
    host.run("install", env={"PATH": "/run/bin"}).ok()
    assert TIMER in tree(host)
    result = host.run("check", "--provider", "local", env={"PATH": "/run/bin"})
    assert "unchecked  backup" in result.stdout


def test_a_second_run_changes_nothing(host: Node) -> None:
    files = install(host, EXAMPLE)
    host.sh(f"mount -o remount,ro {UNITS}")
    host.run("install").ok("already match")
    assert tree(host) == files


def test_it_removes_only_its_own_stale_files(host: Node) -> None:
    host.write(f"{UNITS}/volinit-mine.service", SERVICE)
    host.write(f"{UNITS}/app.service.d/volinit-mine.conf", "[Unit]\n")
    host.write(f"{UNITS}/volinit-old.service.d/override.conf", "[Unit]\n")
    host.sh(f"mkdir {UNITS}/multi-user.target.wants; ln -s {UNITS}/volinit-mine.service {UNITS}/*.wants")
    foreign = tree(host)
    only_new = install(host, volume("new", "/srv/new"))

    install(host, volume("old", "/srv/old") + volume("new", "/srv/new", "other.service"))
    assert install(host, volume("new", "/srv/new")) == only_new
    assert not host.path(f"{UNITS}/other.service.d").exists()
    assert install(host, "") == foreign


def test_an_inner_volume_follows_the_outer(host: Node) -> None:
    install(host, volume("wal", "/srv/db/wal") + volume("db", "/srv/db") + volume("dbx", "/srv/dbx"))
    assert "After: volinit-db.service" in as_systemd_reads(host, "volinit-wal.service")
    assert "Requires=volinit" not in tree(host)["volinit-dbx.service"]
    as_systemd_reads(host, "app.service")


@pytest.mark.parametrize("name", ["a b", "100%n", 'a"b', "it's", "$HOME", "a\\b", "é;#"])
def test_paths_reach_systemd_unchanged(host: Node, name: str) -> None:
    host.write(f"/srv/{name}.toml", scheduled("daily", volume("v", f"/srv/{name}/data")))
    host.run("install", "--config", f"/srv/{name}.toml").ok()
    assert f"AssertPathIsMountPoint: /srv/{name}/data " in as_systemd_reads(host, "app.service")
    assert f"RequiresMountsFor: /srv/{name} " in as_systemd_reads(host, "volinit-v.service")
    assert f"IsMountPoint: /srv/{name}/data " in as_systemd_reads(host, "volinit-backup.service")


def test_root_takes_everything_from_the_image(host: Node) -> None:
    before = tree(host)
    host.write("/etc/volinit.toml", volume("host", "/srv/host"))
    host.write("/srv/image/etc/volinit.toml", scheduled("daily"))
    host.run("install", "--root", "/srv/image").expect(2, "/usr/local/bin/volinit")

    host.write("/srv/image/usr/bin/volinit", "")
    host.run("install", "--root", "/srv/image").ok()
    files = tree(host, f"/srv/image{UNITS}")
    assert "ExecStart=/usr/bin/volinit up etcd" in files["volinit-etcd.service"]
    assert "ExecStart=/usr/bin/volinit snapshot create" in files["volinit-backup.service"]
    assert not any("/srv/image" in text for text in files.values())
    assert tree(host) == before


@pytest.mark.parametrize(
    ("config", "fact"),
    [
        (volume("v", "/srv/v", "local-fs.target"), "initramfs"),
        (volume("v", "/srv/v", "app.socket"), "app.socket"),
        (volume("v", "/srv/v", "multi-user.target"), "Name the services"),
        (volume("v", "/srv/v", "later.target"), "there is no later.target"),
        (volume("watch", "/srv/v"), "Rename the volume"),
        (volume("v", "/srv/v", "../../passwd.service"), "passwd"),
        (volume("v", "/srv/v\nExecStart=/bin/sh"), "ExecStart"),
        (volume("mine", "/srv/v"), "was not written by volinit"),
        (
            "".join(volume(name, f"/srv/{name}") + 'env-file = "/run/e"\n' for name in "ab"),
            "each other's /run/e",
        ),
        (scheduled("dayly"), "systemd can read"),
        (scheduled("--help"), "systemd can read"),
        (scheduled("*-02-30"), "never comes"),
        (scheduled("2020-01-01"), "never comes"),
        (scheduled("daily\nUnit=reboot.target"), "OnCalendar="),
        (scheduled("daily %H"), "OnCalendar="),
        (scheduled("daily", volume("backup", "/srv/v")), "Rename the volume"),
        (None, "/etc/volinit.toml does not exist"),
    ],
)
def test_a_refusal_changes_nothing(host: Node, config: str | None, fact: str) -> None:
    host.write(f"{UNITS}/volinit-mine.service", SERVICE)
    before = install(host, EXAMPLE)
    host.path("/etc/volinit.toml").unlink()
    if config:
        host.write("/etc/volinit.toml", config)
    host.run("install").expect(2, fact)
    assert tree(host) == before


def test_the_butane_example_has_the_units_that_install_prints(machine: Node) -> None:
    butane = yaml.safe_load((REPO / "examples/butane/volinit.bu").read_text())
    files = {each["path"]: each["contents"] for each in butane["storage"]["files"]}
    machine.write("/etc/volinit.toml", files["/etc/volinit.toml"]["inline"])
    [binary] = [path for path, contents in files.items() if "source" in contents]
    printed = machine.run("install", "--print", "--binary", binary, "--json").ok().json
    assert not list(machine.path("/etc/systemd/system").glob("volinit*"))

    shown = {}
    for unit in butane["systemd"]["units"]:
        shown[unit["name"]] = unit.get("contents")
        shown |= {f"{unit['name']}.d/{each['name']}": each["contents"] for each in unit.get("dropins", [])}
    texts = {
        each["path"].removeprefix("/etc/systemd/system/"): each["contents"]
        for each in printed
        if each["contents"]
    }
    assert {name: text for name, text in shown.items() if text} == texts

    # The binary that Ignition puts there writes the very same.
    machine.sh(f"mount -t tmpfs opt /opt; install -D /run/bin/volinit {binary}; {binary} install")
    assert {name: machine.read(f"/etc/systemd/system/{name}") for name in texts} == texts
    assert texts["volinit-etcd.service"] in machine.sh(f"{binary} install --print") + "\n"


def test_a_drop_in_with_the_key_is_kept_and_reaches_only_the_volumes_unit(host: Node) -> None:
    config = volume("data", "/mnt/data")
    plain = install(host, config)
    drop_in = {"volinit-data.service.d/volinit-key.conf": "[Service]\nLoadCredential=data.key:/root/key\n"}
    for name, text in drop_in.items():
        host.write(f"{UNITS}/{name}", text)

    for setting in ('luks-key-file = "data.key"', 'luks-key-command = "cat /root/key"'):
        assert install(host, config + setting) == plain | drop_in
        assert "volinit-data.service matches the config" in host.run("check").stdout
    as_systemd_reads(host, "volinit-data.service")


def test_a_unit_waits_for_the_file_system_of_its_key(host: Node) -> None:
    host.write(f"{UNITS}/srv-keys.mount", "[Mount]\nWhat=server:/keys\nWhere=/srv/keys\nType=nfs\n")
    first = volume("first", "/mnt/first") + 'luks-key-file = "/srv/keys/100% secret"\n'
    install(host, first + volume("second", "/mnt/second") + 'luks-key-file = "/mnt/first/key"\n')

    for unit, needed in {"first": "srv-keys.mount", "second": "volinit-first.service"}.items():
        facts = as_systemd_reads(host, f"volinit-{unit}.service")
        assert f"Requires: {needed}" in facts and f"After: {needed}" in facts
