"""The token can delete the whole project. It is found where people put it, and goes nowhere else."""

from pathlib import Path

import pytest

from support import wait_until
from support.hetzner import Cloud, HetznerNode, Volume
from support.process import Result
from support.usual import CONFIG, DATA, DOWN, FILES, TAGS, UP, VOLUME

CREDENTIALS = "/run/credentials/volinit.service"
FROM_SYSTEMD = {"HCLOUD_TOKEN": None, "CREDENTIALS_DIRECTORY": CREDENTIALS}
CREATE = ("--create", "--size", "10G")


@pytest.fixture
def volume(hetzner: Cloud) -> Volume:
    return hetzner.add_volume(TAGS, files=FILES)


def assert_silent(hetzner: Cloud, *results: Result) -> None:
    for secret in hetzner.secrets:
        assert not [result for result in results if secret[:16] in result.stdout + result.stderr]


@pytest.mark.parametrize(
    ("saved", "encoding"),
    [
        ("{}", "utf-8"),
        ("{}\n", "utf-8"),
        (" {} \r\n\r\n", "utf-8"),
        ("{}\r\n", "utf-8-sig"),
        ("{}\r\n", "utf-16"),
    ],
)
def test_a_systemd_credential_as_people_save_it(
    node: HetznerNode, volume: Volume, saved: str, encoding: str
) -> None:
    node.write(
        f"{CREDENTIALS}/hcloud-token", saved.format(node.instance.token.secret).encode(encoding), 0o400
    )
    node.run(*UP, env=FROM_SYSTEMD).ok()
    assert node.has_mounted(volume, DATA)


def test_the_credential_store_serves_a_run_by_hand(node: HetznerNode, volume: Volume) -> None:
    node.write("/etc/credstore/hcloud-token", f"{node.instance.token.secret}\n", 0o600)
    node.run(*UP, env={"HCLOUD_TOKEN": None}).ok(volume.id)


def test_a_token_of_another_project_creates_nothing(hetzner: Cloud, node: HetznerNode) -> None:
    """It sees neither the server nor its volume, so a create would make an empty stand-in."""
    hetzner.terminate(node.instance)
    result = node.run(*UP, *CREATE)
    assert result.code != 0 and "project" in result.stderr
    assert hetzner.changes() == []


def test_an_empty_variable_does_not_hide_the_credential_and_a_padded_one_works(
    node: HetznerNode, volume: Volume
) -> None:
    secret = node.instance.token.secret
    assert volume.id in node.run("volume", "list", env={"HCLOUD_TOKEN": f" {secret}\r\n"}).ok().stdout
    node.write(f"{CREDENTIALS}/hcloud-token", secret, 0o400)
    assert volume.id in node.run("volume", "list", env={**FROM_SYSTEMD, "HCLOUD_TOKEN": ""}).ok().stdout


@pytest.mark.parametrize("saved", ["", "\n", "HCLOUD_TOKEN={}\n", "{0}\n{0}\n", "Bearer {}", '"{}"', "{}\0"])
def test_a_credential_that_is_no_token_is_named_and_not_shown(
    hetzner: Cloud, node: HetznerNode, volume: Volume, saved: str
) -> None:
    node.write(f"{CREDENTIALS}/hcloud-token", saved.format(node.instance.token.secret), 0o400)
    result = node.run(*UP, "-vv", env=FROM_SYSTEMD)
    assert result.code != 0 and "hcloud-token" in result.stderr
    assert_silent(hetzner, result)
    assert hetzner.changes() == []


def unfit_token(hetzner: Cloud, kind: str) -> tuple[dict[str, str | None], str]:
    """The environment, and what the error must say."""
    if kind == "missing":
        return {"HCLOUD_TOKEN": None}, "HCLOUD_TOKEN"
    token = hetzner.add_token(read_only=True)
    if kind == "wrong":
        del hetzner.tokens[token.secret]
    return {"HCLOUD_TOKEN": token.secret}, "HCLOUD_TOKEN" if kind == "wrong" else "Read & Write"


UNFIT = pytest.mark.parametrize("kind", ["missing", "wrong", "read-only"])


@UNFIT
def test_up_and_check_say_what_is_wrong_with_it(
    hetzner: Cloud, node: HetznerNode, volume: Volume, kind: str
) -> None:
    env, words = unfit_token(hetzner, kind)
    runs = [
        node.run(*UP, "-vv", env=env),
        node.run("up", "--tag", "cluster=new", "--mount", DATA, *CREATE, env=env),
        node.run("volume", "tag", volume.id, "a=b", env=env),
    ]
    assert all(run.code != 0 and words in run.stderr for run in runs)
    check = node.run("check", "--json", *VOLUME, env=env).expect(1)
    assert any(
        words in f"{each['message']} {each['fix']}" for each in check.json if each["status"] == "failed"
    )

    assert_silent(hetzner, *runs, check)
    assert (hetzner.volumes, volume.tags, hetzner.history, node.mounted(DATA)) == ([volume], TAGS, [], None)
    refused = [call for call in hetzner.calls() if call.error]
    assert len(refused) <= 2 * len([*runs, check]), "such a refusal does not pass, so it is not waited out"


@UNFIT
@pytest.mark.parametrize("count", [1, 2])
def test_down_leaves_everything_mounted(hetzner: Cloud, node: HetznerNode, kind: str, count: int) -> None:
    volumes = {name: hetzner.add_volume({"n": name}, files=FILES) for name in "ab"[:count]}
    node.write(
        "/etc/volinit.toml", "".join(f'[volume.{n}]\ntag = "n={n}"\nmount = "/mnt/{n}"\n' for n in volumes)
    )
    node.run("up").ok()
    env, words = unfit_token(hetzner, kind)
    result = node.run("down", env=env)
    assert result.code != 0 and words in result.stderr
    assert all(node.has_mounted(volume, f"/mnt/{name}") for name, volume in volumes.items())


@UNFIT
def test_a_reboot_does_without_it(hetzner: Cloud, node: HetznerNode, volume: Volume, kind: str) -> None:
    node.run(*UP).ok()
    node.reboot()
    node.run(*UP, env=unfit_token(hetzner, kind)[0]).ok()
    assert node.has_mounted(volume, DATA)


def test_check_changes_nothing_with_a_token_that_may(
    hetzner: Cloud, node: HetznerNode, volume: Volume
) -> None:
    before = volume.show()
    findings = node.run("check", "--json", *VOLUME, *CREATE).ok().json
    assert {finding["status"] for finding in findings} == {"ok"}
    assert ([each.show() for each in hetzner.volumes], hetzner.history) == ([before], [])


def test_it_is_in_no_output_and_no_file(hetzner: Cloud, node: HetznerNode) -> None:
    node.write("/etc/volinit.toml", f'metrics-file = "/run/volinit.prom"\n{CONFIG}')
    secret = node.instance.token.secret
    # A proxy's error page can quote the request.
    hetzner.on("list").reply(502, f"Bad gateway for Authorization: Bearer {secret}".encode())
    commands = [
        ("up", "data", *CREATE, "--env-file", "/run/env"),
        ("status", "--json"),
        ("check",),
        ("volume", "list", "--json"),
        ("install", "--print"),
    ]
    assert_silent(hetzner, *(node.run("-vvv", *command) for command in commands))
    assert node.has_mounted(hetzner.volumes[0], DATA)
    own_etc = node.directory / "etc"
    files = [each for top in ("/run", "/var/lib", "/mnt", "/root") for each in node.path(top).rglob("*")]
    written: list[Path] = [each for each in [*files, *own_etc.rglob("*")] if each.is_file()]
    assert node.path("/run/env") in written
    assert not [file for file in written if secret.encode() in file.read_bytes()]
    assert_silent(hetzner, node.run("-vvv", "down").ok())


@pytest.mark.parametrize("how", ["by label", "--no-attach", "from the record"])
def test_the_service_does_not_get_it(hetzner: Cloud, node: HetznerNode, volume: Volume, how: str) -> None:
    up = UP
    if how == "--no-attach":
        hetzner.attach(volume, node.instance)
        up = ("up", "--id", volume.id, "--no-attach", "--mount", DATA)
    if how == "from the record":
        node.run(*UP).ok()
        node.reboot()
        hetzner.server.stop()
    result = node.run(*up, "--", "cat", "/proc/self/environ", env={"OWN": "kept"}).ok()
    assert "OWN=kept" in result.stdout
    assert_silent(hetzner, result)


@pytest.mark.parametrize("has_own", [False, True])
def test_the_service_is_told_of_the_credentials_only_if_it_has_its_own(
    node: HetznerNode, volume: Volume, has_own: bool
) -> None:
    node.write(f"{CREDENTIALS}/hcloud-token", node.instance.token.secret, 0o400)
    if has_own:
        node.write(f"{CREDENTIALS}/password", "the service's", 0o400)
    assert (CREDENTIALS in node.run(*UP, "--", "env", env=FROM_SYSTEMD).ok().stdout) == has_own


def test_no_program_that_volinit_runs_gets_it(hetzner: Cloud, node: HetznerNode) -> None:
    def traced(*args: str) -> None:
        trace = ("strace", "-fvq", "-s4096", "-etrace=execve", "-o/run/trace")
        node.spawn(*trace, "/run/bin/volinit", *args).wait()
        own, *others = [line for line in node.read("/run/trace").splitlines() if "execve(" in line]
        assert node.instance.token.secret in own and others
        assert not [line for line in others if node.instance.token.secret in line]

    traced(*UP, *CREATE)
    node.run(*DOWN).ok()
    traced(*UP, "--fsck", "always")
    traced("check", *VOLUME, "--luks-key-command", "echo key")
    node.write("/etc/volinit.toml", f'{CONFIG}[backup]\nschedule = "daily"\n')
    traced("install", "--print")


def test_a_redirect_is_not_followed_with_it(hetzner: Cloud, node: HetznerNode) -> None:
    other = hetzner.add_instance()
    hetzner.on("list").reply(307, headers={"Location": f"{other.metadata.url}/v1/volumes"})
    node.run("volume", "list")
    assert hetzner.calls("metadata:*", other) == []


def test_a_unit_that_keeps_trying_reads_the_token_that_was_put_right(
    hetzner: Cloud, node: HetznerNode
) -> None:
    volume, store = hetzner.add_volume(TAGS, files=FILES), "/etc/credstore/hcloud-token"
    node.write(store, hetzner.add_token(read_only=True).secret, 0o600)
    up = node.start(*UP, "--keep-trying", "--timeout", "30s", env={"HCLOUD_TOKEN": None})
    wait_until(lambda: [call for call in hetzner.calls() if call.error], "the refusal")
    node.write(store, node.instance.token.secret, 0o600)
    up.wait().ok()
    assert node.has_mounted(volume, DATA)
