"""A release's files, where a guest can fetch them."""

from pathlib import Path

from support.server import Reply, Server

from .machine import HOST_NAME


class Release:
    def __init__(self, dist: Path) -> None:
        self._dist = dist
        self.server = Server(lambda request: Reply(200, (dist / Path(request.target).name).read_bytes()))
        self.url = f"http://{HOST_NAME}:{self.server.port}"

    def name(self, ending: str) -> str:
        return next(self._dist.glob(f"*{ending}")).name

    def checksum(self, ending: str) -> str:
        lines = (self._dist / "SHA256SUMS").read_text().splitlines()
        return next(line.split()[0] for line in lines if line.endswith(ending))
