"""What the kill and power-cut campaigns share: a seed, and a new cloud for every trial."""

import os
import random
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from support import images
from support.aws import Cloud, Ec2Node
from support.node import Argument
from support.usual import DATA

SEED = os.environ.get("VOLINIT_SEED", "1")


def seeded(name: str) -> random.Random:
    return random.Random(f"{SEED} {name}")


class World:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        # One seed, so that a volume has the same ID in every trial.
        self.aws = Cloud(directory / "aws", seed=SEED)
        self.aws.delays.attach = self.aws.delays.detach = self.aws.delays.create = 0
        self.nodes: list[Ec2Node] = []

    def launch(self, *args: Any, **options: Any) -> Ec2Node:
        """Takes the arguments of `Cloud.add_instance`."""
        node = Ec2Node(self.directory / f"node{len(self.nodes)}")
        self.nodes.append(node)
        node.instance = self.aws.add_instance(*args, hypervisor=node, **options)
        node.env |= self.aws.env(node.instance)
        (node.directory / "class/dmi/id/board_asset_tag").write_text(f"{node.instance.id}\n")
        return node

    def replace(self, node: Ec2Node) -> Ec2Node:
        node.shut_down()
        self.aws.terminate(node.instance)
        return self.launch()

    def switch_off(self, node: Ec2Node) -> None:
        """Frees its volumes. A reboot brings it back."""
        node.shut_down()
        for volume in self.aws.attached_to(node.instance):
            self.aws.detach(volume)

    def expect_recovery(
        self,
        node: Ec2Node,
        up: tuple[Argument, ...],
        fs: str,
        files: Mapping[str, str],
        inspect: Callable[[Ec2Node], None] | None = None,
    ) -> None:
        """One run brings the only volume up with its files. It takes a write, then passes a full check."""
        node.run(*up, "--timeout", "60s").ok()
        assert len(self.aws.volumes) == 1
        [volume] = self.aws.volumes
        assert node.has_mounted(volume, DATA)
        assert {name: node.read(f"{DATA}/{name}") for name in files} == files
        if inspect:
            inspect(node)
        node.write(f"{DATA}/later", "written after the recovery")
        node.shut_down()
        assert not images.has_marker(volume.flushed_image())
        images.check(volume.image, fs)


@contextmanager
def new_world(scratch: Path) -> Iterator[World]:
    directory = Path(tempfile.mkdtemp(dir=scratch))
    # Unmounting is the quick way to delete it all, sealed directories too.
    images.tool("mount", "-t", "tmpfs", "world", directory)
    world = World(directory)
    try:
        yield world
    finally:
        try:
            world.aws.close()
        finally:
            for node in world.nodes:
                node.destroy()
            images.tool("umount", "--lazy", directory)
