"""Credentials and settings: every source, every kind, and what is said when they are wrong."""

import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from support import MIB
from support.loop import Loop
from support.node import Env, Node
from support.openstack import services
from support.openstack.cloud import DMI, Cloud, Server
from support.openstack.config import CINDER, KEYSTONE
from support.openstack.proxy import LOG_IN, METADATA
from support.process import Result
from support.tls import Authority

CLOUDS = "/etc/openstack/clouds.yaml"
CONF = "/etc/kubernetes/cloud.conf"


class Probe:
    """A node without credentials, and a run that has to log in and find the test's volume."""

    def __init__(self, cloud: Cloud, node: Server) -> None:
        self.cloud, self.node, self.write = cloud, node, node.write

    def run(self, *flags: str, env: Env | None = None) -> Result:
        result = self.node.run(
            "up", "--dry-run", "-v", *self.cloud.selector, "--mount", "/mnt/d", *flags, env=env
        )
        for secret in ("correct #horse", "hunter2", *self.cloud.proxy.tokens):
            assert secret not in result.stdout + result.stderr
        return result

    def works(self, *flags: str, env: Env | None = None) -> Result:
        (volume,) = self.cloud.volumes() or [self.cloud.add_volume()]
        result = self.run(*flags, env=env).ok()
        assert volume in result.stdout
        return result


@pytest.fixture
def probe(cloud: Cloud) -> Probe:
    return Probe(cloud, cloud.launch(credentials=False))


def add_credential(cloud: Cloud, **fields: Any) -> str:
    user = f"{KEYSTONE}/users/{cloud.member.user_id}"
    return cloud.member.create(user, "application_credential", name=cloud.name, secret="hunter2", **fields)


def test_variables_name_things_by_name_or_id_in_new_or_old_spelling(cloud: Cloud, probe: Probe) -> None:
    probe.works(env=cloud.password_env() | {"RUST_LOG": "trace"})
    by_id = {
        "OS_AUTH_URL": f"{cloud.proxy.server.url}/identity/",
        "OS_USER_ID": cloud.member.user_id,
        "OS_PASSWORD": services.PASSWORD + "\r",
        "OS_TENANT_ID": cloud.member.project_id,
        "OS_ENDPOINT_TYPE": "publicURL",
    }
    probe.works(env=by_id)


def test_an_application_credential_works_from_every_source(cloud: Cloud, probe: Probe) -> None:
    credential, url = add_credential(cloud), f"{cloud.proxy.server.url}/identity/v3"
    # A project left over from another login must not become a scope, which Keystone would refuse.
    shared = {"OS_AUTH_URL": url, "OS_APPLICATION_CREDENTIAL_SECRET": "hunter2", "OS_PROJECT_NAME": "x"}
    probe.works(env=shared | {"OS_APPLICATION_CREDENTIAL_ID": credential})
    probe.works(env=shared | {"OS_APPLICATION_CREDENTIAL_NAME": cloud.name, "OS_USERNAME": services.USER})

    keys = f"application-credential-id={credential}\napplication-credential-secret=hunter2"
    probe.write(CONF, f"[Global]\nauth-url={url}\n{keys}\n")
    probe.works("--k8s-cloud-config", CONF)

    auth = (
        f"auth_url: '{url}', application_credential_id: {credential}, application_credential_secret: hunter2"
    )
    probe.write(CLOUDS, f"clouds:\n  a:\n    auth_type: v3applicationcredential\n    auth: {{{auth}}}\n")
    probe.works()


def test_clouds_yaml_takes_its_password_from_secure_yaml_or_the_environment(
    cloud: Cloud, probe: Probe
) -> None:
    probe.write(CLOUDS, cloud.clouds_yaml(password=None) + "  other:\n    region_name: x\n")
    probe.run().expect(2, "several clouds", "other, prod")
    probe.run("--os-cloud", "prd").expect(2, "prd", "other, prod")
    probe.run("--os-cloud", "prod").expect(2, CLOUDS, "password is not set")
    probe.works(env={"OS_CLOUD": "prod", "OS_PASSWORD": services.PASSWORD, "OS_PROJECT_ID": "stray"})

    secure = f"clouds:\n  prod:\n    auth:\n      password: '{services.PASSWORD}'\n"
    probe.write("/root/.config/openstack/secure.yaml", secure)
    probe.works("--os-cloud", "prod", env={"OS_CLOUD": "other", "OS_PASSWORD": "hunter2"})


def test_clouds_yaml_chooses_the_project_and_the_endpoint_as_openstacks_clients_do(
    cloud: Cloud, probe: Probe
) -> None:
    url, project = f"{cloud.proxy.server.url}/identity/v3", cloud.member.project_id
    login = f"auth_url: '{url}', username: {services.USER}, password: '{services.PASSWORD}'"
    region = "region_name: RegionOne"
    for entry in [
        f"auth: {{{login}, project_id: wrong}}, project_id: {project}",
        f"auth: {{{login}, project_id: wrong}}, "
        f"regions: [{{name: RegionOne, values: {{project_id: {project}}}}}]",
        f"auth: {{{login}, project_id: {project}}}, interface: [none, public]",
        f"auth: {{{login}, project_id: {project}}}, default_domain_name: Default",
        f"auth: {{{login}, project_id: {project}}}, region_name: x, block_storage_{region}, compute_{region}",
    ]:
        probe.write(CLOUDS, f"clouds:\n  a: {{{entry}}}\n")
        probe.works()

    probe.write(
        CLOUDS, f"clouds:\n  a: {{auth: {{{login}, project_id: {project}}}, default_domain_name: x}}\n"
    )
    probe.run().expect(5, "401")
    probe.write(CLOUDS, "clouds:\n  a: {profile: vexxhost, auth: {username: u, password: hunter2}}\n")
    probe.run().expect(2, "vendor profiles such as vexxhost")


def test_cloud_conf_can_defer_to_clouds_yaml(cloud: Cloud, probe: Probe) -> None:
    probe.write("/srv/c.yaml", cloud.clouds_yaml())
    probe.write(CONF, "[Global]\nuse-clouds = true\nclouds-file = /srv/c.yaml\ncloud = prod\n")
    probe.works("--k8s-cloud-config", CONF)


def test_cloud_conf_can_log_in_through_a_trust(cloud: Cloud, probe: Probe) -> None:
    trustee = cloud.admin.create(KEYSTONE, "user", name=cloud.name, password="hunter2", domain_id="default")
    parties = {"trustor_user_id": cloud.member.user_id, "trustee_user_id": trustee, "impersonation": True}
    rights = {"project_id": cloud.member.project_id, "roles": [{"name": "member"}]}
    trust = cloud.member.create(f"{KEYSTONE}/OS-TRUST", "trust", None, **parties, **rights)
    keys = f"user-id={trustee}\npassword=hunter2\ntrust-id={trust}"
    for login in (keys, keys.replace("user-id", "trustee-id").replace("password", "trustee-password")):
        probe.write(CONF, f"[Global]\nauth-url={cloud.proxy.server.url}/identity/v3\n{login}\n")
        probe.works("--k8s-cloud-config", CONF)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: ("\ufeff" + text.replace("\n", "  \r\n")).encode(),
        lambda text: f"# Written by hand\n\n{text.rstrip()}".encode("utf-16"),
    ],
    ids=["bom crlf spaces", "utf-16 comment"],
)
def test_files_work_as_editors_save_them(cloud: Cloud, probe: Probe, save: Callable[[str], bytes]) -> None:
    probe.write(CONF, save(cloud.cloud_conf()))
    probe.works("--k8s-cloud-config", CONF)
    probe.write(CLOUDS, save(cloud.clouds_yaml()))
    probe.works()


def test_bad_files_are_named_with_the_cause_and_nothing_is_sent(cloud: Cloud, probe: Probe) -> None:
    probe.run().expect(5, "no credentials", "clouds.yaml")
    probe.run("--k8s-cloud-config", CONF).expect(2, CONF, "does not exist")
    good = cloud.clouds_yaml(password="hunter2")
    bomb = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(20))
    for text, *facts in [
        (good.replace("      username", "\tusername"), "line 8", "tabs"),
        (good.replace('"hunter2"', "@hunter2"), "line 9", "quote"),
        (good.replace('"hunter2"', "[hunter2]"), "password is not text"),
        (good + "      username: again\n", "line 12 repeats a key"),
        (good + "    auth_type: v3oidcpassword\n", "v3oidcpassword is not supported"),
        (good + "    verify: maybe\n", "true or false"),
        (good.replace("http://", ""), "auth_url is not a usable URL"),
        (good.replace("project_name", "project"), "project_name or project_id is not set"),
        (good.replace("clouds:", "cloud:"), "defines no cloud"),
        (bomb, "limit of 4 MiB"),
        ("#" * (2 << 20), "limit of 1 MiB"),
    ]:
        probe.write(CLOUDS, text)
        probe.run().expect(2, CLOUDS, *facts)
    assert not cloud.proxy.calls(LOG_IN)


def test_a_wrong_password_is_tried_once_however_many_volumes_there_are(cloud: Cloud, node: Server) -> None:
    volumes = [f'[volume.v{n}]\ntag = "n={n}"\nmount = "/mnt/{n}"\n' for n in range(3)]
    node.write("/etc/volinit.toml", "".join(volumes))
    result = node.run("up", "-v", env={"OS_PASSWORD": "hunter2"})
    result.expect(5, "Keystone", "HTTP 401", "request req-", "OS_* variables")
    assert "hunter2" not in result.stderr
    assert len(cloud.proxy.calls(LOG_IN)) == 1


def test_a_wrong_url_region_or_interface_is_told_apart(cloud: Cloud, probe: Probe) -> None:
    env = cloud.password_env()
    probe.run(env=env | {"OS_AUTH_URL": f"{cloud.proxy.server.url}/dashboard"}).expect(5, "Check auth_url")
    probe.run("--region", "RegionTwo", env=env).expect(2, "RegionTwo", "RegionOne (public)")
    probe.run(env=env | {"OS_INTERFACE": "internal"}).expect(2, "no internal endpoint", "RegionOne (public)")


def test_an_endpoint_can_be_overridden(cloud: Cloud, probe: Probe) -> None:
    probe.works(env=cloud.password_env() | {"OS_BLOCK_STORAGE_ENDPOINT_OVERRIDE": CINDER})
    assert not cloud.proxy.calls("GET /volume/")


def test_tls_trusts_the_named_ca_and_shows_a_client_certificate(
    cloud: Cloud, probe: Probe, tmp_path: Path
) -> None:
    authority = Authority(tmp_path)
    context = authority.server_context("localhost")
    env = cloud.password_env(cloud.proxy.serve_tls(context))
    probe.run(env=env).expect(5, "not trusted", "OS_CACERT")
    probe.works(env=env | {"OS_INSECURE": "true"}).ok("certificates are not checked")
    probe.works(env=env | {"OS_VERIFY": str(authority.bundle)})
    env["OS_CACERT"] = str(authority.bundle)
    probe.works(env=env)

    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(authority.bundle)
    authority.server_context("client")
    client, other = (str(tmp_path / f"test-ca-{name}.pem") for name in ("client", "localhost"))
    probe.run("--timeout", "1s", env=env).expect(5)
    probe.run(env=env | {"OS_CERT": client, "OS_KEY": other}).expect(2, "does not hold the private key")
    probe.works(env=env | {"OS_CERT": client, "OS_KEY": client})


@pytest.mark.parametrize(
    "dmi", [DMI, {"product_name": "OpenStack Compute"}, {"chassis_asset_tag": "OpenTelekomCloud"}]
)
def test_the_firmware_gives_openstack_away(make_node: Callable[..., Node], dmi: dict[str, str]) -> None:
    up = make_node(dmi=dmi).run("up", "--tag", "a=b", "--mount", "/mnt/d", "--timeout", "1s")
    up.expect(5, "config drive: none found", "metadata service: no answer")


def test_a_damaged_config_drive_gives_way_to_the_metadata_service_if_that_is_allowed(
    cloud: Cloud, probe: Probe, scratch: Path, make_loop: Callable[..., Loop]
) -> None:
    drive = scratch / "drive.iso"
    drive.write_bytes((bytes(32768) + b"\x01CD001".ljust(40) + b"config-2".ljust(32)).ljust(MIB, b"\0"))
    probe.node.sh("mkdir /dev/disk/by-label && ln -s $1 /dev/disk/by-label/config-2", make_loop(drive).path)
    probe.write(CONF, cloud.cloud_conf() + "[Metadata]\nsearch-order = configDrive\n")
    probe.run("--k8s-cloud-config", CONF, "--timeout", "1s").expect(5, "config-2 as iso9660")
    assert not cloud.proxy.calls(METADATA)
    probe.works(env=cloud.password_env())
