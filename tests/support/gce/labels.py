"""Labels of disks and snapshots, which are replaced as a whole under a fingerprint."""

from __future__ import annotations

import unicodedata
from collections.abc import Mapping
from typing import TYPE_CHECKING

from support.clouds import ApiError, Tags
from support.gce import operations, show
from support.gce.api import require
from support.gce.errors import Document, invalid
from support.gce.model import PROJECT, Call, Snapshot, Volume

if TYPE_CHECKING:
    from support.gce.cloud import Cloud

MOST_LABELS, LONGEST = 64, 63


def _is_letter(character: str) -> bool:
    """Lower case, or of a script that has no case."""
    return unicodedata.category(character) in ("Ll", "Lo")


def _is_spelt(text: str) -> bool:
    is_short = len(text) <= LONGEST and len(text.encode()) <= 128
    return is_short and all(_is_letter(each) or each.isnumeric() or each in "_-" for each in text)


def checked(labels: Mapping[str, str]) -> Tags:
    if len(labels) > MOST_LABELS:
        raise invalid("labels", "", f"A resource can have at most {MOST_LABELS} labels.")
    for key, value in labels.items():
        if not (key and _is_letter(key[0]) and _is_spelt(key)):
            raise invalid("labels", "", f"Label key '{key}' violates format constraints.")
        if not _is_spelt(value):
            raise invalid("labels", "", f"Label value '{value}' violates format constraints.")
    return dict(labels)


def at_creation(call: Call, collection: str) -> Tags:
    if labels := checked(call.body.get("labels", {})):
        require(call, f"compute.{collection}.setLabels", f"projects/{PROJECT}")
    return labels


def replace(cloud: Cloud, call: Call, resource: Volume | Snapshot) -> Document:
    """Of two writes that were accepted with one fingerprint, the second fails in its operation."""
    labels = checked(call.body.get("labels", {}))

    def check_fingerprint(code: str) -> None:
        if call.body.get("labelFingerprint") != show.fingerprint(resource):
            raise ApiError(code, "Labels fingerprint either invalid or resource labels have changed")

    def write() -> None:
        with cloud.lock:
            check_fingerprint("CONDITION_NOT_MET")
            resource.tags = labels
            resource.label_writes += 1

    check_fingerprint("conditionNotMet")
    if call.late_error:
        return operations.fail(cloud, call, resource, call.late_error)
    return operations.run(cloud, call, resource, cloud.delays.labels, write)
