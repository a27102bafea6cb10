"""A strict stand-in for one project of Hetzner Cloud, written from Hetzner's documents and clients.

tests/hetzner/test_the_stand_in.py holds it to Hetzner's Python SDK and to `contract`. Neither says the
following, so these are guesses:

- the HTTP status of each error;
- the errors for a 17th volume, another location, a detach of a free volume and a delete of a held one;
- whether `server` changes as an attach or detach begins or as it ends: see `Cloud.shows_changes_early`;
- that a read-only token is refused before the volume is looked up;
- that labels can be changed while an action runs, and that a volume is gone if its create fails.
"""

from support.hetzner.cloud import Cloud
from support.hetzner.model import Action, Call, HetznerNode, Instance, Token, Volume

__all__ = ["Action", "Call", "Cloud", "HetznerNode", "Instance", "Token", "Volume"]
