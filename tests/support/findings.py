"""What `check` says, and what it must leave alone."""

from support.node import Node
from support.process import Result


def found(result: Result, status: str) -> dict[str, str]:
    """The messages and fixes of one status, by check."""
    texts: dict[str, str] = {}
    for finding in result.json:
        assert bool(finding["fix"]) == (finding["status"] in ("failed", "warning"))
        if finding["status"] == status:
            texts[finding["check"]] = (
                f"{texts.get(finding['check'], '')}{finding['message']} {finding['fix']}\n"
            )
    return texts


def files_of(node: Node) -> str:
    return node.sh("find /mnt /srv /run /var/lib -printf '%p %s %T@\\n' | sort")
