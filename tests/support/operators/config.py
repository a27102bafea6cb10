"""The config file, as the operator edits it."""

import json
from dataclasses import dataclass, field

from support.aws import Volume

NODE_TAGS = {"cluster": "prod"}
# For a run that may have to wait in vain. One that is expected to succeed is given longer.
SHORT_TIMEOUT = "2s"


@dataclass
class Table:
    """One `[volume.NAME]`."""

    name: str
    mount: str
    fs: str
    tags: dict[str, str]
    node_tags: list[str] = field(default_factory=list)
    id: str | None = None
    create: bool = False
    subdir: str | None = None
    # The volume's directory for each further path.
    binds: dict[str, str] = field(default_factory=dict)
    options: str | None = None
    owner: int | None = None

    @property
    def paths(self) -> list[str]:
        return [self.mount, *self.binds]

    @property
    def wanted_tags(self) -> dict[str, str]:
        return self.tags | {key: NODE_TAGS[key] for key in self.node_tags}

    def selects(self, volume: Volume) -> bool:
        return self.id in (None, volume.id) and self.wanted_tags.items() <= volume.tags.items()

    def select_by_tags(self, tags: dict[str, str]) -> None:
        self.tags, self.node_tags, self.id = tags, [], None

    def select_by_id(self, volume: Volume) -> None:
        self.tags, self.node_tags, self.id = {}, [], volume.id

    def toml(self) -> str:
        creates = self.create and not self.id
        keys = {
            "tag": [f"{key}={value}" for key, value in self.tags.items()],
            "node-tag": self.node_tags,
            "id": self.id,
            "create": creates,
            "size": creates and "1G",
            "fs": self.fs,
            "mount": self.mount,
            "subdir": self.subdir,
            "bind": [f"{directory}:{path}" for path, directory in self.binds.items()],
            "mount-options": self.options,
            "owner": self.owner and f"{self.owner}:{self.owner}",
        }
        lines = [f"{key} = {json.dumps(value)}\n" for key, value in keys.items() if value]
        return f"[volume.{self.name}]\n{''.join(lines)}"


def toml(tables: list[Table]) -> str:
    return f'timeout = "{SHORT_TIMEOUT}"\n' + "".join(table.toml() for table in tables)
