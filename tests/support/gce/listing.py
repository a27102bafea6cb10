"""Lists: their filters, their pages, and the zones that they could not reach."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from support.gce import filters, show
from support.gce.api import method
from support.gce.errors import Breach, Document, invalid
from support.gce.model import Call, region_of

if TYPE_CHECKING:
    from support.gce.cloud import Cloud

LARGEST_PAGE = 500
# An item's scope and name, by which lists are sorted.
Place = tuple[str, str]


@dataclass(frozen=True)
class Cursor:
    # A token serves only the list that gave it.
    question: tuple[str, ...]
    after: Place
    follows_an_empty_page: bool


@dataclass(frozen=True)
class Page:
    items: list[tuple[Place, Document]]
    token: str | None
    # The zones that the list passed over on this page.
    unreachables: list[str]


def _page(cloud: Cloud, call: Call, schema: str, items: Sequence[tuple[str, Document]]) -> Page:
    if call.params.get("orderBy", "name") != "name":
        raise Breach("the stand-in sorts only by name")
    asked = int(call.params.get("maxResults", 0)) or LARGEST_PAGE
    if asked > LARGEST_PAGE:
        raise Breach(f"maxResults is over {LARGEST_PAGE}")
    question = (call.action, call.scope, call.params.get("filter", ""))
    token = call.params.get("pageToken")
    cursor = cloud.cursors.get(token) if token else Cursor(question, ("", ""), False)
    if not cursor or cursor.question != question:
        raise invalid("pageToken", token, "Supplied restart token corresponds to a different query.")

    passes = filters.parse(call.params.get("filter", ""), {"$ref": schema})
    dark = sorted(f"zones/{zone}" for zone in cloud.unreachable)
    placed = {(scope, item["name"]): item for scope, item in items if scope not in dark and passes(item)}
    rest = sorted(place for place in placed if place > cursor.after)
    is_empty = cloud.empty_pages and not cursor.follows_an_empty_page
    taken = [] if is_empty else rest[: min(asked, cloud.page_size or asked)]
    last = taken[-1] if taken else cursor.after
    token = None
    if is_empty or len(taken) < len(rest):
        token = f"Cj8I+{cloud.new_number()}/w=="
        cloud.cursors[token] = Cursor(question, last, is_empty)
    passed = [scope for scope in dark if cursor.after[0] < scope and (not token or scope < last[0])]
    return Page([(place, placed[place]) for place in taken], token, passed)


def plain(cloud: Cloud, call: Call, schema: str, items: Sequence[Document]) -> Document:
    page = _page(cloud, call, schema, [(call.scope, item) for item in items])
    shown = {"items": [item for _, item in page.items], "nextPageToken": page.token}
    return show.without_empty({"kind": f"compute#{schema.lower()}List", **shown})


def aggregated(cloud: Cloud, call: Call, schema: str, items: Sequence[tuple[str, Document]]) -> Document:
    """Every page names every scope, and most have only a warning."""
    page, scopes = _page(cloud, call, schema, items), {}
    for scope in cloud.scopes:
        found = [item for place, item in page.items if place[0] == scope]
        code = "UNREACHABLE" if scope in page.unreachables else "NO_RESULTS_ON_PAGE"
        warning = {"code": code, "message": f"There are no results for scope '{scope}' on this page."}
        scopes[scope] = {f"{schema.lower()}s": found} if found else {"warning": warning}
    shown = {"items": scopes, "nextPageToken": page.token, "unreachables": page.unreachables}
    return show.without_empty({"kind": f"compute#{schema.lower()}AggregatedList", **shown})


@method("zones.list", needs="zones.list")
def list_zones(cloud: Cloud, call: Call) -> Document:
    return plain(cloud, call, "Zone", [show.zone(cloud, name) for name in cloud.all_zones])


@method("zones.get", needs="zones.get")
def get_zone(cloud: Cloud, call: Call) -> Document:
    return show.zone(cloud, call.params["zone"])


@method("regions.get", needs="regions.get")
def get_region(cloud: Cloud, call: Call) -> Document:
    name = call.params["region"]
    zones = [show.link(cloud, f"zones/{zone}") for zone in cloud.all_zones if region_of(zone) == name]
    return {"kind": "compute#region", "name": name, "status": "UP", "zones": zones}
