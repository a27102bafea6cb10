"""volinit reads AWS's files, trusts CAs and reaches hosts as other clients do."""

import random
import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
from botocore import configloader

from support.aws import Cloud, Ec2Node
from support.node import NOWHERE

LIST = ("volume", "list", "--timeout=20s")
HOST = "ec2.cloud.test"
# Lines that may stand around a profile's region, some of which change what it is.
LINES = [
    "output = json",
    "note = one\n  two\n\n  three",
    "note = one\n  region = us-east-2",
    "note = one\n  [profile other]",
    "s3 =\n  region = us-east-2",
    "# region = us-east-2",
    "  ; region = us-east-2",
    "",
]
HEADINGS = ["[profile 'db ops']", '[profile "db ops"]', "[profile   'db ops' ] # ours"]


@pytest.mark.parametrize("seed", range(12))
def test_the_region_is_the_one_that_botocore_reads(aws: Cloud, node: Ec2Node, seed: int) -> None:
    pick = random.Random(seed)
    own = pick.choice(["region = eu-west-1", "REGION: eu-west-1", "region=eu-west-1", ""])
    around = [line.replace("note", f"note{n}") for n, line in enumerate(pick.sample(LINES, 4))]
    inherited = "us-west-2" if own else "eu-west-1"
    text = "\n".join([f"[DEFAULT]\nregion = {inherited}", pick.choice(HEADINGS), own, *around])
    node.write("/root/.aws/config", text.replace("\n", pick.choice(["\n", "\r\n"])))
    theirs = configloader.load_config(str(node.path("/root/.aws/config")))["profiles"]["db ops"]["region"]
    assert {volume["region"] for volume in node.run(*LIST, "--profile=db ops", "--json").ok().json} == {
        theirs
    }


def test_keys_beat_half_an_sso_setup(aws: Cloud, node: Ec2Node) -> None:
    node.write("/root/.aws/config", "[default]\nsso_start_url = https://sso.test\n")
    node.write("/root/.aws/credentials", f"[default]\n{aws.add_user('alice').ini}")
    node.run(*LIST).ok()
    assert aws.calls()[0].credentials.role.name == "alice"


@pytest.mark.parametrize("where", ["/etc/ssl/certs/ca-certificates.crt", "SSL_CERT_FILE"])
def test_the_systems_cas_are_trusted(aws: Cloud, node: Ec2Node, where: str) -> None:
    server, bundle = aws.serve_tls()
    node.env["AWS_ENDPOINT_URL"] = f"https://localhost:{server.port}"
    node.run(*LIST).expect(5, "UnknownIssuer")
    if where.startswith("/"):
        node.write(where, bundle.read_bytes())
    else:
        node.env[where] = str(bundle)
    node.run(*LIST).ok()


def test_a_server_that_shows_a_cas_certificate(node: Ec2Node, tmp_path: Path) -> None:
    name = "-subj /CN=localhost -addext subjectAltName=DNS:localhost"
    make = f"openssl req -x509 -nodes {name} -keyout key -out crt"
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    serve = f"cd {tmp_path}; exec openssl s_server -www -accept 127.0.0.1:0 -key key -cert crt >&2"
    server = node.spawn("sh", "-c", serve)
    server.wait_for_log(r"ACCEPT .*:\d+\n")
    port = server.stderr.rsplit(":", 1)[1].strip()
    env = {"AWS_ENDPOINT_URL": f"https://localhost:{port}", "AWS_CA_BUNDLE": f"{tmp_path}/crt"}
    node.run(*LIST, env=env).expect(5, "CA:FALSE")


def test_a_range_in_no_proxy(node: Ec2Node) -> None:
    node.run(*LIST, env={"http_proxy": NOWHERE, "NO_PROXY": "10.0.0.0/8,127.0.0.0/8"}).ok()


def test_a_silent_address_leaves_time_for_the_next(aws: Cloud, node: Ec2Node) -> None:
    with ExitStack() as cleanup:
        # A full queue drops new connections without a word.
        silent = cleanup.enter_context(
            socket.create_server(("::1", aws.server.port), family=socket.AF_INET6, backlog=0)
        )
        cleanup.enter_context(socket.create_connection(silent.getsockname()[:2]))
        node.write("/etc/hosts", f"::1 {HOST}\n127.0.0.1 {HOST}\n")
        env = {"AWS_ENDPOINT_URL": f"http://{HOST}:{aws.server.port}"}
        # Only the main thread is traced, because another thread's exit would split the line of a wait.
        trace = ("strace", "-e", "trace=connect,poll,ppoll", "-o", "/run/trace")
        node.spawn(*trace, "volinit", *LIST, env=env).wait().ok()
    waits = [line for line in node.read("/run/trace").splitlines() if "Timeout" in line and "POLLOUT" in line]
    # poll counts in whole milliseconds, so a second call may wait out the rest of the last one.
    waits = [line for line in waits if "], 1, 1)" not in line]
    assert len(waits) == 1 and (", 26" in waits[0] or "tv_sec=2" in waits[0])


@contextmanager
def name_server(address: str) -> Iterator[list[bytes]]:
    """Gives HOST its IPv4 address, and denies it to the first other query. Yields the failed types."""
    failed: list[bytes] = []

    def serve(server: socket.socket) -> None:
        with suppress(OSError):
            while (received := server.recvfrom(512))[1]:
                query, client = received
                question = query[12 : query.index(b"\0", 12) + 5]
                if question == b"\3ec2\5cloud\4test\0\0\1\0\1":
                    record = b"\xc0\x0c\0\1\0\1\0\0\0\1\0\4\x7f\0\0\1"
                    server.sendto(query[:2] + b"\x81\x80\0\1\0\1\0\0\0\0" + question + record, client)
                elif failed:
                    server.sendto(query[:2] + b"\x81\x80\0\1\0\0\0\0\0\0" + question, client)
                else:
                    failed.append(question[-3:-2])
                    server.sendto(query[:2] + b"\x81\x83\0\1\0\0\0\0\0\0" + question, client)

    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as server:
        server.bind((address, 53))
        threading.Thread(target=serve, args=[server], daemon=True).start()
        yield failed


def test_a_name_server_that_denies_the_name_once(aws: Cloud, node: Ec2Node) -> None:
    node.sh("rm -f /etc/resolv.conf; echo nameserver 127.0.0.153 >/etc/resolv.conf")
    with name_server("127.0.0.153") as failed:
        node.run(*LIST, env={"AWS_ENDPOINT_URL": f"http://{HOST}:{aws.server.port}"}).ok()
    assert b"\x1c" in failed
