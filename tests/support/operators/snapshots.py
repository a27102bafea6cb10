"""The snapshots of the clouds that have any."""

from support import aws, gce
from support.clouds import AnyCloud, Volume


def sources(cloud: AnyCloud) -> dict[str, str]:
    """The volume's ID for each snapshot's."""
    if isinstance(cloud, aws.Cloud):
        return {snapshot.id: snapshot.volume_id for snapshot in cloud.snapshots}
    if isinstance(cloud, gce.Cloud):
        return {snapshot.id: snapshot.source.id for snapshot in cloud.snapshots}
    return {}


def origin(volume: Volume) -> str | None:
    """The ID of the snapshot that it was made from."""
    return volume.snapshot_id if isinstance(volume, aws.Volume | gce.Volume) else None


def copy(cloud: AnyCloud, volume: Volume) -> Volume:
    """From a new snapshot, and with no tags."""
    assert isinstance(cloud, aws.Cloud | gce.Cloud)
    return cloud.copy_volume(volume, {})  # type: ignore[arg-type]
