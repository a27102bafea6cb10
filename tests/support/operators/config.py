"""The config file, as the operator edits it."""

import json
from dataclasses import dataclass, field

from support.clouds import Volume

NODE_TAGS = {"app": "db"}


def tags_of(role: str) -> dict[str, str]:
    return NODE_TAGS | {"role": role}


@dataclass
class Table:
    """One `[volume.NAME]`."""

    # What the volume is for. Unlike the name, it never changes, and volinit is not told it.
    role: str
    name: str
    mount: str
    tags: dict[str, str]
    fs: str = "ext4"
    node_tags: list[str] = field(default_factory=list)
    id: str | None = None
    create: bool = False
    subdir: str | None = None
    # The volume's directory for each further path.
    binds: dict[str, str] = field(default_factory=dict)
    options: str | None = None
    owner: int | None = None
    copies: bool = False
    before: list[str] = field(default_factory=list)
    accept: list[str] = field(default_factory=list)

    @property
    def directories(self) -> dict[str, str]:
        """The volume's directory for each path."""
        return {self.mount: self.subdir or ".", **self.binds}

    @property
    def wanted_tags(self) -> dict[str, str]:
        return self.tags | {key: NODE_TAGS[key] for key in self.node_tags}

    @property
    def selector(self) -> str:
        return str((self.id, sorted(self.tags.items()), self.node_tags))

    def selects(self, volume: Volume) -> bool:
        return self.id in (None, volume.id) and self.wanted_tags.items() <= volume.tags.items()

    def select_by_tags(self, tags: dict[str, str]) -> None:
        self.tags, self.node_tags, self.id = tags, [], None

    def select_by_id(self, volume: Volume) -> None:
        self.tags, self.node_tags, self.id = {}, [], volume.id

    @property
    def creates(self) -> bool:
        return self.create and not self.id

    def toml(self, size: int) -> str:
        keys = {
            "tag": [f"{key}={value}" for key, value in self.tags.items()],
            "node-tag": self.node_tags,
            "id": self.id,
            "create": self.creates,
            "size": self.creates and f"{size}G",
            "fs": self.fs,
            "mount": self.mount,
            "subdir": self.subdir,
            "bind": [f"{directory}:{path}" for path, directory in self.binds.items()],
            "mount-options": self.options,
            "owner": self.owner and f"{self.owner}:{self.owner}",
            "existing-files": self.copies and "copy",
            "before": self.before,
            "accept": self.accept,
        }
        lines = [f"{key} = {json.dumps(value)}\n" for key, value in keys.items() if value]
        return f"[volume.{self.name}]\n{''.join(lines)}"


def new_table(role: str, mount: str) -> Table:
    return Table(role, role, mount, tags_of(role))


def toml(tables: list[Table], accept: list[str], size: int) -> str:
    """`size` is that of a volume which it creates, in GiB."""
    top = f"accept = {json.dumps(accept)}\n" if accept else ""
    return top + "".join(table.toml(size) for table in tables)
