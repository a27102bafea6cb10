"""The module's bucket, in moto, which holds the nodes to their signatures and to their policy."""

import json
import ssl
import subprocess
import time
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from support import etcd_module
from support.aws import REGION
from support.etcd_module import DOMAIN, MEMBERS
from support.moto_server import Moto

_CERTIFICATES = f"""
new="openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
issue() {{
    $new -subj "/CN=$3" -keyout key -out cert -CA $2-ca.pem -CAkey $2.key \
        -addext basicConstraints=CA:FALSE ${{4:+-addext subjectAltName=$4}}
    cat cert key >$1.pem
}}
for side in peer client; do $new -subj /CN=$side -keyout $side.key -out $side-ca.pem; done
issue admin client root
for member in {" ".join(MEMBERS)}; do
    mkdir $member
    issue $member/peer peer $member DNS:$member.{DOMAIN}
    issue $member/server client $member DNS:$member.{DOMAIN}
done
"""


class Bucket:
    def __init__(self, moto: Moto, name: str, directory: Path) -> None:
        self.name, self.url = name, f"{moto.url}/{name}"
        self._moto, self._s3, self._directory = moto, moto.client("s3"), directory
        self._generation = 0

    @classmethod
    def as_the_module_makes_it(cls, moto: Moto, directory: Path) -> "Bucket":
        bucket = cls(moto, f"etcd-prod-{uuid.uuid4().hex}", directory)
        with moto.unchecked():
            bucket._s3.create_bucket(
                Bucket=bucket.name, CreateBucketConfiguration={"LocationConstraint": REGION}
            )
        (made := directory / "made").mkdir()
        subprocess.run(["sh", "-ec", _CERTIFICATES], cwd=made, check=True, capture_output=True)
        for file in made.rglob("*.pem"):
            bucket.put(f"tls/{file.relative_to(made)}", file.read_bytes())
        return bucket

    def put(self, key: str, content: bytes) -> None:
        self._s3.put_object(Bucket=self.name, Key=key, Body=content)

    def get(self, key: str) -> bytes:
        return bytes(self._s3.get_object(Bucket=self.name, Key=key)["Body"].read())

    def delete(self, key: str) -> None:
        self._s3.delete_object(Bucket=self.name, Key=key)

    def keys(self, prefix: str) -> list[str]:
        listed = self._s3.list_objects_v2(Bucket=self.name).get("Contents", [])
        return [each["Key"] for each in listed if each["Key"].startswith(prefix)]

    def set_members(self, members: Iterable[str]) -> None:
        self.put("members", "".join(f"{member}\n" for member in members).encode())

    def order_restore(self, backup: str) -> None:
        """What `restore` writes, once the former instances are gone."""
        generation = self._generation = max(int(time.time()), self._generation + 1)
        self.put(f"restore/{generation}.db", self.get(backup))
        self.put("restore/generation", b"%d\n" % generation)

    def node_keys(self) -> Any:
        """Temporary keys of a role that has the policy's statements about S3."""
        iam, role = self._moto.client("iam"), uuid.uuid4().hex
        policy = etcd_module.policy("Z1", bucket=self.name)
        policy["Statement"] = [each for each in policy["Statement"] if "s3:" in str(each["Action"])]
        arn = iam.create_role(RoleName=role, AssumeRolePolicyDocument="{}")["Role"]["Arn"]
        iam.put_role_policy(RoleName=role, PolicyName="volinit", PolicyDocument=json.dumps(policy))
        with self._moto.unchecked():
            return self._moto.client("sts").assume_role(RoleArn=arn, RoleSessionName="node")["Credentials"]

    def tls(self, certificate: str | None = "admin") -> ssl.SSLContext:
        context = ssl.create_default_context(cadata=self.get("tls/client-ca.pem").decode())
        context.check_hostname = False
        if certificate:
            (file := self._directory / "certificate.pem").write_bytes(self.get(f"tls/{certificate}.pem"))
            context.load_cert_chain(file)
        return context
