"""Runs of `up` that write the stamps of two companions, for the campaigns to interrupt."""

from collections.abc import Callable

from support import MIB, releases
from support.aws import Ec2Node
from support.campaign import World
from support.images import SMALLEST
from support.operators.oracle import tokens_of
from support.pair import ROLES, selectable, write_row
from support.releases import PAIR, table

UP = ("up", "--timeout", "60s")
CONFIG = "/etc/volinit.toml"
WAL = "/mnt/wal"


class FirstBoot:
    """Both volumes are blank."""

    # Lines for each table of the config.
    settings: tuple[str, ...] = ()

    def __init__(self, world: World, fs: str) -> None:
        self.world, self.aws, self.fs = world, world.aws, fs
        self.aws.bytes_per_gib = 16 * MIB if fs == "ext4" else SMALLEST[fs]
        self.aws.delays.snapshot = 0
        self.node = world.launch(id=releases.INSTANCE_ID)
        # All that the paths must show afterwards.
        self.files: dict[str, str] = {}
        self.arrange()
        self.config = self.node.read(CONFIG)

    def arrange(self) -> None:
        self.node.write(CONFIG, "".join(table(role, f'fs = "{self.fs}"', *self.settings) for role in ROLES))
        for role in ROLES:
            self.aws.add_volume({"app": "db", "role": role})

    def serve(self) -> None:
        self.node.run(*UP).ok()
        PAIR.write(self.node)
        self.files = PAIR.files

    def new_node(self) -> Ec2Node:
        node = self.world.launch()
        node.write(CONFIG, self.config)
        return node

    def expect_recovery(self, node: Ec2Node) -> None:
        """One run brings both up. By then the data volume can speak for the other, on any node."""
        node.run(*UP).ok()
        assert files_on(node) == self.files
        write_row(node, "written after the recovery")
        self.world.switch_off(node)

        [wal] = [volume for volume in selectable(self.aws) if volume.tags["role"] == "wal"]
        stand_in, tags, last = self.aws.add_volume(wal.tags), wal.tags, self.new_node()
        wal.tags = {}
        last.run(*UP).expect(6, WAL)
        self.world.switch_off(last)
        self.aws.remove_volume(stand_in)
        wal.tags = tags


class Upgrade(FirstBoot):
    """The stamps and the records are those of 5bc114a."""

    def arrange(self) -> None:
        releases.Release("5bc114a").open_scene("stamp-pair", self.aws, self.node)
        self.files = PAIR.files


class Restore(FirstBoot):
    """The first start after both were restored from one set."""

    def arrange(self) -> None:
        super().arrange()
        self.serve()
        self.node.run("snapshot", "create").ok()
        write_row(self.node, "damaged")
        # The node keeps its records of the old volumes.
        self.world.switch_off(self.node)
        self.node.reboot()
        self.node.run(*releases.RESTORE).ok()


class AcceptedStandIn(FirstBoot):
    """The log is given up, and the token for that is in the config."""

    def arrange(self) -> None:
        super().arrange()
        self.serve()
        self.world.switch_off(self.node)
        self.node.reboot()
        self.change()
        self.files = {path: text for path, text in self.files.items() if not path.startswith(WAL)}
        tokens = sorted(tokens_of([self.node.run(*UP).expect(6)]))
        self.node.write(CONFIG, f"accept = {tokens}\n{self.node.read(CONFIG)}")
        self.node.reboot()

    def change(self) -> None:
        _, wal = self.aws.volumes
        self.aws.add_volume(wal.tags)
        self.aws.remove_volume(wal)


class AcceptedSubdir(AcceptedStandIn):
    def change(self) -> None:
        self.node.write(CONFIG, f'{self.node.read(CONFIG)}subdir = "new"\n')


class Copy(FirstBoot):
    """Both are filled from the root disk."""

    settings = ('existing-files = "copy"',)

    def arrange(self) -> None:
        super().arrange()
        PAIR.write(self.node)
        self.files = PAIR.files

    def expect_recovery(self, node: Ec2Node) -> None:
        """An unfinished copy needs its machine. Another sees all of it, or none, or is refused."""
        if node is self.node:
            super().expect_recovery(node)
            return
        result = node.run(*UP)
        if result.code == 0:
            assert files_on(node) in (self.files, {})
        else:
            result.expect(6, "copy")
        self.world.switch_off(node)
        if result.code:
            self.node.reboot()
            super().expect_recovery(self.node)


def files_on(node: Ec2Node) -> dict[str, str]:
    root = node.path("/")
    found = [file for role in ROLES for file in (root / "mnt" / role).rglob("*") if file.is_file()]
    return {f"/{file.relative_to(root)}": file.read_text() for file in found}


Scenario = Callable[[World, str], FirstBoot]
SCENARIOS: dict[str, Scenario] = {
    "first-boot": FirstBoot,
    "upgrade": Upgrade,
    "restore": Restore,
    "accepted-stand-in": AcceptedStandIn,
    "accepted-subdir": AcceptedSubdir,
    "copy": Copy,
}
# The fixture of the upgrade is ext4.
ON_EVERY_FILE_SYSTEM = [
    (name, fs) for name in SCENARIOS for fs in SMALLEST if name != "upgrade" or fs == "ext4"
]
