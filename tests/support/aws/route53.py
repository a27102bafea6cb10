"""Route 53: reading and changing records. A change stays PENDING for ever, so nobody can wait for it."""

from __future__ import annotations

import ipaddress
from typing import TYPE_CHECKING
from xml.etree import ElementTree

from support.aws.model import Record, Zone
from support.aws.wire import NAMESPACES, ApiError, Call, Document, Members, action, timestamp

if TYPE_CHECKING:
    from support.aws.cloud import Cloud

NAMESPACE = "{" + NAMESPACES["route53"] + "}"
RECORD_ELEMENTS = ["Name", "Type", "TTL", "ResourceRecords"]


def _zone(cloud: Cloud, call: Call) -> Zone:
    if zone := cloud.hosted_zones.get(call.params["Zone"]):
        return zone
    raise ApiError("NoSuchHostedZone", f"No hosted zone found with ID: {call.params['Zone']}", 404)


def _order(name: str, type: str) -> tuple[list[str], str]:
    return name.rstrip(".").split(".")[::-1], type


def _show(record: Record) -> Document:
    values = Members("ResourceRecord", [{"Value": value} for value in record.values])
    plain = {"TTL": record.ttl, "ResourceRecords": values} if record.values else {}
    return {"Name": record.name, "Type": record.type, **record.extra, **plain}


@action("route53:ListResourceRecordSets", "Zone name type maxitems")
def list_records(cloud: Cloud, call: Call) -> Document:
    """The name is only where the list starts."""
    start = _order(call.params.get("name", "").lower(), call.params.get("type", ""))
    ordered = sorted(_zone(cloud, call).records, key=lambda each: _order(each.name, each.type))
    later = [each for each in ordered if _order(each.name, each.type) >= start]
    most = call.params.number("maxitems") or 300
    shown = Members("ResourceRecordSet", map(_show, later[:most]))
    return {"ResourceRecordSets": shown, "IsTruncated": len(later) > most, "MaxItems": most}


def changes_in(call: Call) -> list[tuple[str, Record]]:
    root = ElementTree.fromstring(call.request.body)
    if root.tag != f"{NAMESPACE}ChangeResourceRecordSetsRequest":
        raise ApiError("InvalidInput", "Invalid XML")
    changes = []
    for verb, record in root.iterfind("{*}ChangeBatch/{*}Changes/{*}Change"):
        if [child.tag.removeprefix(NAMESPACE) for child in (verb, *record)] != ["Action", *RECORD_ELEMENTS]:
            raise ApiError("InvalidInput", "Invalid XML ; cvc-complex-type.2.4.a")
        name, type, ttl = (child.text or "" for child in record[:3])
        values = [value.text or "" for value in record[3].iterfind("{*}ResourceRecord/{*}Value")]
        changes.append((verb.text or "", Record(name.lower().rstrip(".") + ".", type, values, int(ttl))))
    return changes


@action("route53:ChangeResourceRecordSets", "Zone")
def change_records(cloud: Cloud, call: Call) -> Document:
    zone = _zone(cloud, call)
    records = list(zone.records)
    for verb, new in changes_in(call):
        assert verb == "UPSERT", "only UPSERT is modelled"
        if not f".{new.name}".endswith(f".{zone.name}"):
            raise ApiError(
                "InvalidChangeBatch", f"RRSet with DNS name {new.name} is not permitted in zone {zone.name}"
            )
        if any({4: "A", 6: "AAAA"}[ipaddress.ip_address(value).version] != new.type for value in new.values):
            raise ApiError("InvalidChangeBatch", "Invalid Resource Record")
        if any((old.name, old.type) == (new.name, "CNAME") for old in records):
            raise ApiError("InvalidChangeBatch", "A conflicting RRSet of type CNAME already exists")
        records = [old for old in records if (old.name, old.type) != (new.name, new.type)] + [new]
    zone.records = records
    return {"ChangeInfo": {"Id": "/change/C1", "Status": "PENDING", "SubmittedAt": timestamp(cloud.now())}}
