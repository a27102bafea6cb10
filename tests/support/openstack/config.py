"""The services' addresses and configuration files."""

import shutil
from pathlib import Path

PORTS = {"keystone": 5000, "placement": 8778, "cinder": 8776, "nova": 8774}
KEYSTONE = f"http://127.0.0.1:{PORTS['keystone']}/v3"
PLACEMENT = f"http://127.0.0.1:{PORTS['placement']}"
CINDER = f"http://127.0.0.1:{PORTS['cinder']}/v3"
NOVA = f"http://127.0.0.1:{PORTS['nova']}/v2.1"
METADATA_PORT, NEUTRON_PORT, HYPERVISOR_PORT = 8775, 9696, 8700

REGION = "RegionOne"
SERVICE_PASSWORD = "service-password"
# Small, so that a test can fill more than one page.
PAGE_SIZE = 8
# The storage does not delete a snapshot that has this key in its metadata.
BUSY_KEY = "storage-is-busy"


def database_url(name: str) -> str:
    # Relative, because Nova stores it in a database that is copied for each run.
    return f"sqlite:///db/{name}.db?timeout=60"


def environment(venv: Path, run: Path) -> dict[str, str]:
    """A clean environment keeps proxies and the caller's own cloud out of reach."""
    return {
        "PATH": f"{venv}/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        "HOME": str(run),
        "LANG": "C.UTF-8",
        "PYTHONWARNINGS": "ignore",
        "OPENBLAS_NUM_THREADS": "1",
        "OS_NOVA_DISABLE_EVENTLET_PATCHING": "1",
        "OS_CINDER_DISABLE_EVENTLET_PATCHING": "1",
        "OS_KEYSTONE_CONFIG_DIR": str(run),
        "OS_PLACEMENT_CONFIG_DIR": str(run),
        "OS_NOVA_CONFIG_DIR": str(run),
        "OS_NOVA_CONFIG_FILES": "nova-paste.ini;nova.conf",
    }


def write(venv: Path, run: Path) -> None:
    for name in ("db", "log", "state"):
        (run / name).mkdir(parents=True, exist_ok=True)
    shutil.copy(venv / "etc/nova/api-paste.ini", run / "nova-paste.ini")
    (run / "keystone.conf").write_text(_keystone(run))
    (run / "placement.conf").write_text(
        _database("placement_database", "placement") + _authtoken("placement")
    )
    (run / "cinder.conf").write_text(_cinder(venv, run))
    (run / "nova.conf").write_text(_nova(run))


def _database(section: str, name: str) -> str:
    return f"[{section}]\nconnection = {database_url(name)}\nsqlite_synchronous = false\n"


def _login(section: str, user: str) -> str:
    return f"""[{section}]
auth_type = password
auth_url = {KEYSTONE}
username = {user}
password = {SERVICE_PASSWORD}
project_name = service
user_domain_id = default
project_domain_id = default
"""


def _authtoken(user: str) -> str:
    return f"""{_login("keystone_authtoken", user)}
www_authenticate_uri = {KEYSTONE}
interface = public
service_token_roles_required = true
# So that a revoked token stops working soon.
token_cache_time = 2
"""


def _keystone(run: Path) -> str:
    return f"""[DEFAULT]
transport_url = fake:/
{_database("database", "keystone")}
[cache]
enabled = true
backend = dogpile.cache.memory
[identity]
password_hash_rounds = 4
[token]
expiration = 14400
[fernet_tokens]
key_repository = {run}/db/fernet
[fernet_receipts]
key_repository = {run}/db/fernet
[credential]
key_repository = {run}/db/credential
"""


def _cinder(venv: Path, run: Path) -> str:
    return f"""[DEFAULT]
host = storage
my_ip = 127.0.0.1
state_path = {run}/state
transport_url = fake:/
api_paste_config = {venv}/etc/cinder/api-paste.ini
resource_query_filters_file = {venv}/etc/cinder/resource_filters.json
enabled_backends = az1,az2
default_availability_zone = az1
scheduler_driver_init_wait_time = 1
osapi_max_limit = {PAGE_SIZE}
# Daemons in one process would all send heartbeats for the last one started.
report_interval = 0
service_down_time = 31536000
quota_volumes = 1000
quota_snapshots = 1000
quota_gigabytes = 10000
[backend_defaults]
volume_driver = cinder.tests.fake_driver.FakeLoggingVolumeDriver
target_helper = fake
[az1]
backend_availability_zone = az1
[az2]
backend_availability_zone = az2
[oslo_concurrency]
lock_path = {run}/state
{_database("database", "cinder")}
{_authtoken("cinder")}
{_login("nova", "nova")}
"""


def _nova(run: Path) -> str:
    return f"""[DEFAULT]
host = hypervisor
my_ip = 127.0.0.1
state_path = {run}/state
transport_url = fake:/
compute_driver = fake.FakeDriver
service_down_time = 31536000
default_availability_zone = az1
[api]
metadata_cache_expiration = 0
[vnc]
enabled = false
[notifications]
notification_format = unversioned
[oslo_concurrency]
lock_path = {run}/state
[glance]
# Only ever used to spell an image URL; nothing listens there.
endpoint_override = http://127.0.0.1:9292
{_database("api_database", "nova_api")}
{_database("database", "nova_cell1")}
{_authtoken("nova")}
{_login("placement", "nova")}
{_login("service_user", "nova")}
send_service_user_token = true
{_login("neutron", "nova")}
endpoint_override = http://127.0.0.1:{NEUTRON_PORT}
service_metadata_proxy = true
metadata_proxy_shared_secret = {SERVICE_PASSWORD}
"""
