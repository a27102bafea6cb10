"""moto, an EC2 that someone else wrote, as a judge of signatures and wire format."""

import json
import math
import os
import re
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import boto3
from botocore.config import Config

from support import wait_until
from support.aws import REGION


class Moto:
    """A moto server that checks every signature against one user's keys."""

    def __init__(self, host: str = "127.0.0.1") -> None:
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        command = [sys.executable, "-m", "moto.server", "--host", host, "--port", "0"]
        self._process = subprocess.Popen(command, stdout=self._log, stderr=self._log)
        listening = wait_until(lambda: re.search(rb"http://[\d.]+:\d+", self._output()), "moto to start", 240)
        self.url = listening[0].decode()

        self._key_id, self._secret = "anyone", "anything"
        iam = self.client("iam")
        iam.create_user(UserName="volinit")
        policy = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]}
        iam.put_user_policy(UserName="volinit", PolicyName="all", PolicyDocument=json.dumps(policy))
        key = iam.create_access_key(UserName="volinit")["AccessKey"]
        self._key_id, self._secret = key["AccessKeyId"], key["SecretAccessKey"]
        self._check_signatures_after(0)

    def _check_signatures_after(self, calls: float) -> None:
        self._unchecked_calls = calls
        request = urllib.request.Request(
            f"{self.url}/moto-api/reset-auth", str(calls).encode(), {"Content-Type": "text/plain"}
        )
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()

    @contextmanager
    def unchecked(self) -> Iterator[None]:
        before = self._unchecked_calls
        self._check_signatures_after(math.inf)
        try:
            yield
        finally:
            self._check_signatures_after(before)

    @property
    def env(self) -> dict[str, str]:
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": self._key_id,
            "AWS_SECRET_ACCESS_KEY": self._secret,
        }

    def client(self, service: str) -> Any:
        session = boto3.Session(self._key_id, self._secret, region_name=REGION)
        return session.client(service, endpoint_url=self.url, config=Config(proxies={}))

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._log.close()

    def _output(self) -> bytes:
        return os.pread(self._log.fileno(), 65536, 0)
