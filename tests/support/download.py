"""The binary under test, where a page's user-data can fetch it."""

import hashlib

from support import BINARY
from support.server import Reply, Server


class Download:
    def __init__(self) -> None:
        binary = BINARY.read_bytes()
        self.server = Server(lambda _: Reply(200, binary))
        self.checksum = hashlib.sha256(binary).hexdigest()

    def paste_into(self, text: str, host: str = "127.0.0.1") -> str:
        url = f"http://{host}:{self.server.port}"
        return text.replace("PASTE_THE_BINARYS_URL", url).replace("PASTE_FROM_SHA256SUMS", self.checksum)
