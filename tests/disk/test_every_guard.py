"""Every guard says the same through `check`, `up --dry-run` and `up`, and only its own token overrules it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import MIB
from support.aws import Cloud, Ec2Node, Volume
from support.kills import trace
from support.pair import CONFIG as PAIR
from support.pair import ROLES, add_pair, write_row
from support.usual import CONFIG, CREATE, DATA, FILES, TAGS, VOLUME

FILE = "/etc/volinit.toml"
COPY = 'existing-files = "copy"\n'


@dataclass
class Site:
    """A node with the usual config, whose volumes stay attached so that all three commands can look."""

    aws: Cloud
    node: Ec2Node
    launch: Callable[..., Ec2Node]

    def add(self, tags: dict[str, str] = TAGS, **fields: object) -> Volume:
        return self.aws.add_volume(tags, attached_to=self.node.instance, **fields)  # type: ignore[arg-type]

    def configure(self, text: str) -> None:
        self.node.write(FILE, text)

    def serve(self, more: str = "") -> Volume:
        volume = self.add(fs="ext4")
        self.configure(CONFIG + more)
        self.node.run("up").ok()
        self.node.write(f"{DATA}/db", "precious")
        return volume

    def serve_pair(self) -> list[Volume]:
        volumes = [self.add({"app": "db", "role": role}) for role in ROLES]
        self.configure(PAIR)
        self.node.run("up").ok()
        write_row(self.node, "first")
        return volumes

    def replace(self, old: Volume, new: Volume) -> None:
        new.tags, old.tags = old.tags, {}
        if not new.attachments:
            self.aws.attach(new, self.node.instance)

    def forget(self) -> None:
        self.node.reboot()
        self.node.sh("rm -r /var/lib/volinit")

    def start_service(self, script: str) -> None:
        self.node.spawn("sh", "-c", f"{script}; echo up >&2; exec sleep 999").wait_for_log("up")


@dataclass
class Case:
    guard: str
    arrange: Callable[[Site], tuple[str, ...] | None]
    fact: str
    code: int
    has_token: bool


CASES: list[Case] = []
Arrange = Callable[[Site], tuple[str, ...] | None]


def case(guard: str, fact: str, code: int = 6, *, token: bool = False) -> Callable[[Arrange], None]:
    """The function returns the commands' arguments, if they need any. The code 0 is a warning."""
    return lambda arrange: CASES.append(Case(guard, arrange, fact, code, token))


@case("hidden_record", "state directory", 0)
def _(site: Site) -> tuple[str, ...]:
    site.add(files=FILES)
    return ("--state-dir", f"{DATA}/state")


@case("reserved_node_tag", "only AWS", 3)
def _(site: Site) -> tuple[str, ...]:
    site.node.instance.tags["aws:autoscaling:groupName"] = "db"
    return ("--node-tag", "aws:autoscaling:groupName", "--mount", DATA)


@case("shared", "Multi-Attach")
def _(site: Site) -> None:
    site.add(files=FILES, multi_attach=True)


@case("shared", "keeps two nodes from writing")
def _(site: Site) -> tuple[str, ...]:
    return ("--id", site.add(files=FILES, multi_attach=True).id, "--no-attach", "--mount", DATA)


@case("replaced", "may be old")
def _(site: Site) -> tuple[str, ...]:
    old = site.add({"volinit:move": "1:to:vol-0123456789abcdef0"}, files=FILES)
    return ("--id", old.id, "--no-attach", "--mount", DATA)


@case("detaching", "detaching", 4)
def _(site: Site) -> None:
    site.serve().attachments[0].state = "detaching"


@case("other_tenant", "matches two", 8)
def _(site: Site) -> tuple[str, ...]:
    site.serve().tags["role"] = "wal"
    site.configure(CONFIG + '[volume.wal]\ntag = "role=wal"\nmount = "/mnt/wal"\n')
    return ("wal",)


@case("unusable_path", "not a directory", 2)
def _(site: Site) -> None:
    site.aws.add_volume(TAGS, files=FILES)
    site.node.write(DATA, "a file")


@case("fstab_line", "also mounts /srv/logs", 0)
def _(site: Site) -> None:
    site.add(files=FILES)
    site.configure(CONFIG + 'bind = "logs:/srv/logs"')
    site.node.write("/etc/fstab", "/dev/vdz /srv/logs ext4 defaults 0 0\n")


@case("taken", "already mounted")
def _(site: Site) -> None:
    site.add(files=FILES)
    site.node.sh(f"mkdir {DATA}; mount -t tmpfs other {DATA}")


@case("unfit_mount", "should be writable", 7)
def _(site: Site) -> None:
    site.serve()
    site.node.sh(f"mount -o remount,ro {DATA}")


@case("covered_mounts", "would hide", token=True)
def _(site: Site) -> None:
    site.add(files=FILES)
    site.node.sh(f"mkdir -p {DATA}/in; mount -t tmpfs in {DATA}/in; touch {DATA}/in/file")


@case("cut_off_processes", "does not see the volume")
def _(site: Site) -> None:
    volume = site.add(files=FILES)
    site.start_service(f"mkdir {DATA}; cd {DATA}")
    site.node.sh(f"mount {site.node.device(volume)} {DATA}")


@case("rejected_option", "nobarrier", 7)
def _(site: Site) -> None:
    site.add()
    site.configure(CONFIG + 'fs = "xfs"\nmount-options = "nobarrier"')


@case("unusable_directory", "should show /")
def _(site: Site) -> None:
    device = site.node.device(site.add(fs="btrfs"))
    site.node.sh(f"mount {device} /srv; btrfs subvolume create /srv/a; umount /srv")
    site.node.sh(f"mkdir {DATA}; mount -o subvol=a {device} {DATA}")


@case("damaged_stamp", "cannot be read", 0)
def _(site: Site) -> None:
    site.serve()
    site.node.sh(f"setfattr -n trusted.volinit -v junk {DATA}")


@case("other_data", "another file system", token=True)
def _(site: Site) -> None:
    site.replace(site.serve(), site.add({}, files=FILES))
    site.node.reboot()


@case("other_data", "is blank", token=True)
def _(site: Site) -> None:
    site.replace(site.serve_pair()[1], site.add({}))
    site.forget()


@case("other_companion", "another file system", token=True)
def _(site: Site) -> tuple[str, ...]:
    site.replace(site.serve_pair()[1], site.add({}))
    site.forget()
    site.node.run("up", "wal").ok()
    return ("data",)


@case("other_moment", "different moments", token=True)
def _(site: Site) -> None:
    data, _ = site.serve_pair()
    site.node.reboot()
    copy = site.aws.copy_volume(data, {})
    site.node.run("up").ok()
    write_row(site.node, "second")
    site.forget()
    site.replace(data, copy)


@case("lost_path", "would no longer", token=True)
def _(site: Site) -> None:
    site.serve()
    site.forget()
    site.configure(CONFIG.replace(DATA, "/srv/data"))


@case("lost_path", "would now show /old", token=True)
def _(site: Site) -> None:
    site.serve()
    site.node.write(f"{DATA}/old/db", "older")
    site.forget()
    site.configure(CONFIG + 'subdir = "old"')


@case("forgotten_path", "would now show /old", token=True)
def _(site: Site) -> None:
    site.serve_pair()
    site.node.write("/mnt/wal/old/row", "older")
    site.node.sh("setfattr -x trusted.volinit /mnt/wal")
    site.forget()
    site.configure(PAIR + 'subdir = "old"')


@case("dropped_companion", "no longer has a volume", token=True)
def _(site: Site) -> None:
    site.serve_pair()
    site.forget()
    site.configure(PAIR[: PAIR.index("[volume.wal]")])


@case("new_subdir", "none in /data", token=True)
def _(site: Site) -> None:
    site.add(files=FILES)
    site.configure(CONFIG + 'subdir = "data"')


@case("lost_backups", "has backups", token=True)
def _(site: Site) -> None:
    old = site.serve()
    site.node.run("snapshot", "create").ok()
    site.forget()
    site.replace(old, site.add({}))


@case("near_match", "lacks only role=data", token=True)
def _(site: Site) -> tuple[str, ...]:
    site.aws.add_volume(TAGS, files=FILES)
    site.add(TAGS | {"role": "data"})
    return (*VOLUME, "--tag", "role=data")


@case("unfinished_copy", "unfinished copy")
def _(site: Site) -> None:
    site.add(fs="ext4")
    site.node.write(f"{DATA}/db", "precious")
    assert trace(site.node, "up", *VOLUME, "--existing-files=copy", kill_at=2, counting="fchown").killed
    site.node.reboot()


@case("split_copy", "in use by")
def _(site: Site) -> tuple[str, ...]:
    for role in ROLES:
        site.add({"app": "db", "role": role})
    site.configure(PAIR.replace("mount =", COPY + "mount ="))
    write_row(site.node, "on the root disk")
    site.start_service("cd /mnt/data")
    return ("wal",)


@case("split_copy", "were not copied", token=True)
def _(site: Site) -> None:
    config = PAIR.replace("mount =", COPY + "mount =")
    other = site.launch()
    other.write(FILE, config)
    write_row(other, "of another machine")
    data, wal = add_pair(site.aws)
    other.run("up").ok()
    other.run("down").ok()
    for volume in data, wal:
        site.aws.attach(volume, site.node.instance)
    site.node.run("format", "--id", data.id, "--erase").ok()
    site.configure(config)
    write_row(site.node, "of the image")


@case("impossible_copy", "has room for")
def _(site: Site) -> None:
    site.add(fs="ext4", bytes_per_gib=32 * MIB)
    site.configure(CONFIG + COPY)
    site.node.write(f"{DATA}/db", b"x" * 29 * MIB)


@case("impossible_copy", "taken by a bind")
def _(site: Site) -> None:
    site.add()
    site.configure(CONFIG + COPY + 'bind = "wal:/srv/wal"')
    for path in (f"{DATA}/wal/one", "/srv/wal/other"):
        site.node.write(path, "")


@case("changed_originals", "have changed since", token=True)
def _(site: Site) -> None:
    site.node.write(f"{DATA}/db", "first")
    site.serve(COPY)
    site.node.reboot()
    site.node.write(f"{DATA}/db", "newer")


@case("hidden_files", "has none there", token=True)
def _(site: Site) -> None:
    site.add(fs="ext4")
    site.node.write(f"{DATA}/db", "on the root disk")


@case("hidden_files", "is blank", token=True)
def _(site: Site) -> tuple[str, ...]:
    site.node.write(f"{DATA}/db", "on the root disk")
    return (*VOLUME, *CREATE)


@case("other_owner", "could not use", token=True)
def _(site: Site) -> None:
    site.serve()
    site.node.sh(f"chmod 600 {DATA}/db")
    site.node.reboot()
    site.configure(CONFIG + 'owner = "70:70"')


@case("other_owner", "set-user-ID", token=True)
def _(site: Site) -> None:
    site.serve('owner = "70:70"')
    site.node.sh(f"chown 70:70 {DATA}/db; chmod 4755 {DATA}/db")
    site.node.reboot()
    site.configure(CONFIG + 'owner = "0:0"')


@pytest.mark.parametrize("one", CASES, ids=lambda one: f"{one.guard}: {one.fact}")
def test_the_three_commands_agree(
    aws: Cloud, node: Ec2Node, launch: Callable[..., Ec2Node], one: Case
) -> None:
    node.write(FILE, CONFIG)
    arguments = (*(one.arrange(Site(aws, node, launch)) or ()), "--timeout", "3s")
    changes = aws.changes()

    check = node.run("check", *arguments).expect(0 if one.code == 0 else 1)
    assert one.fact in check.stdout
    dry_run = node.run("up", "--dry-run", *arguments).expect(one.code, one.fact)
    up = node.run("up", *arguments).expect(one.code, one.fact)
    assert aws.changes() == changes
    assert check.tokens == dry_run.tokens == up.tokens
    assert len(up.tokens) == one.has_token

    if one.has_token:
        node.run("up", *arguments, "--accept", "0123456789").expect(6, up.token)
        for command in (("check",), ("up", "--dry-run"), ("up",)):
            node.run(*command, *arguments, "--accept", up.token).ok()


def test_each_guard_has_a_case() -> None:
    source = (Path(__file__).parents[2] / "src/guards/mod.rs").read_text()
    listed = set(re.findall(r"\(Subject::\w+, \w+::(\w+)\)", source))
    # It is about the namespace of `up` itself, which `check` does not share. See TestMountNamespace.
    listed.remove("no_audience")
    # Only Google has such volumes, so its case is in tests/gce/test_restoring.py.
    listed.remove("wrong_source")
    assert listed == {one.guard for one in CASES}
