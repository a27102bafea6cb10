"""What the kill and power-cut campaigns share: a seed, and a new cloud for every trial."""

import os
import random
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from support import clouds, images
from support.aws import Cloud, Ec2Node
from support.node import Argument
from support.usual import DATA

SEED = os.environ.get("VOLINIT_SEED", "1")


def seeded(name: str) -> random.Random:
    return random.Random(f"{SEED} {name}")


class World:
    def __init__(self, directory: Path, cloud: str = "aws") -> None:
        self.directory = directory
        # One seed, so that a volume has the same ID in every trial.
        self.cloud: clouds.AnyCloud = clouds.stand_in(cloud)(directory / cloud, seed=SEED)
        self.cloud.delays.attach = self.cloud.delays.detach = self.cloud.delays.create = 0
        self.nodes = self.cloud.nodes

    @property
    def aws(self) -> Cloud:
        assert isinstance(self.cloud, Cloud)
        return self.cloud

    def launch_on_any_cloud(self, *args: Any, **options: Any) -> clouds.LoopNode:
        """Takes the arguments of `Cloud.add_instance`."""
        node: clouds.LoopNode = self.cloud.launch(*args, **options)
        if isinstance(node, Ec2Node):
            (node.directory / "class/dmi/id/board_asset_tag").write_text(f"{node.instance.id}\n")
        return node

    def launch(self, *args: Any, **options: Any) -> Ec2Node:
        node = self.launch_on_any_cloud(*args, **options)
        assert isinstance(node, Ec2Node)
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
def new_world(scratch: Path, cloud: str = "aws") -> Iterator[World]:
    directory = Path(tempfile.mkdtemp(dir=scratch))
    # Unmounting is the quick way to delete it all, sealed directories too.
    images.tool("mount", "-t", "tmpfs", "world", directory)
    world = World(directory, cloud)
    try:
        yield world
    finally:
        try:
            world.cloud.destroy()
        finally:
            images.tool("umount", "--lazy", directory)
