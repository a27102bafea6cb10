"""Runs one OpenStack project, with all of its daemons, in one process: serve.py PROJECT.

It runs in the services' own Python environment, in the directory that holds their configuration.
"""

import hashlib
import hmac
import json
import os
import sys
import threading
import urllib.request
from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any

from support.openstack import config

Application = Callable[[dict[str, Any], Any], Iterable[bytes]]


def load(name: str) -> Any:
    """Imports `module` or `module:attribute`. These imports start things, so their order matters."""
    module, _, attribute = name.partition(":")
    return getattr(import_module(module), attribute) if attribute else import_module(module)


def begin_at_first_write(
    _connection: Any, cursor: Any, statement: str, parameters: Any, *_: Any
) -> tuple[str, Any]:
    # SQLite fails a transaction that reads and then writes if another writer came in between. One that begins
    # at its first write waits its turn.
    if statement == "BEGIN":
        cursor.connection.isolation_level = "IMMEDIATE"
        statement = "SELECT 1"
    return statement, parameters


def listen(application: Application, port: int) -> None:
    server = load("waitress").create_server(application, host="127.0.0.1", port=port, threads=16)
    threading.Thread(target=server.run).start()


def keep_busy_snapshots(_driver: Any, snapshot: Any) -> None:
    """As a driver does whose storage still needs the snapshot."""
    if config.BUSY_KEY in snapshot.metadata:
        raise load("cinder.exception:SnapshotIsBusy")(snapshot_name=snapshot.id)


def start_cinder() -> Application:
    application: Application = load("cinder.wsgi.api:application")
    load("cinder.tests.fake_driver:FakeLoggingVolumeDriver").delete_snapshot = keep_busy_snapshots
    create = load("cinder.service:Service").create
    create(binary="cinder-scheduler").start()
    for zone in ("az1", "az2"):
        create(binary="cinder-volume", host=f"storage@{zone}", service_name=zone, coordination=True).start()
    return application


def empty_neutron(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
    kind = environ["PATH_INFO"].rsplit("/", 1)[-1].replace("-", "_")
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps({kind: []}).encode()]


def call_the_tests_on(driver: Any, verb: str) -> None:
    """Lets the tests change the guest's disks at the moment when a real driver would, or fail."""
    original = getattr(driver, f"{verb}_volume")

    def hooked(context: Any, connection: dict[str, Any], instance: Any, *args: Any, **options: Any) -> Any:
        url = f"http://127.0.0.1:{config.HYPERVISOR_PORT}/{verb}/{instance.uuid}/{connection['serial']}"
        urllib.request.urlopen(url).close()
        return original(context, connection, instance, *args, **options)

    setattr(driver, f"{verb}_volume", hooked)


def metadata_proxy(admin: Any) -> Application:
    """Neutron's proxy knows the caller by its address; here the path starts with the server's ID."""
    metadata: Application = load("paste.deploy").loadapp(
        f"config:{os.getcwd()}/nova-paste.ini", name="metadata"
    )
    mappings = load("nova.objects:InstanceMapping")

    def proxy(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        server, _, path = environ["PATH_INFO"][1:].partition("/")
        signature = hmac.new(config.SERVICE_PASSWORD.encode(), server.encode(), hashlib.sha256)
        environ.update(
            PATH_INFO="/" + path,
            HTTP_X_FORWARDED_FOR="127.0.0.1",
            HTTP_X_INSTANCE_ID=server,
            HTTP_X_TENANT_ID=mappings.get_by_instance_uuid(admin, server).project_id,
            HTTP_X_INSTANCE_ID_SIGNATURE=signature.hexdigest(),
        )
        return metadata(environ, start_response)

    return proxy


def start_nova() -> Application:
    application: Application = load("nova.wsgi.osapi_compute:application")
    create = load("nova.service:Service").create
    listen(empty_neutron, config.NEUTRON_PORT)
    create(binary="nova-conductor").start()
    compute = create(binary="nova-compute", topic_alt=load("nova.compute.rpcapi:RPC_TOPIC_ALT"))
    for verb in ("attach", "detach", "extend"):
        call_the_tests_on(compute.manager.driver, verb)
    compute.start()
    admin = load("nova.context").get_admin_context()
    load("nova.objects.host_mapping").discover_hosts(admin)
    create(binary="nova-scheduler").start()
    listen(metadata_proxy(admin), config.METADATA_PORT)
    return application


def main(project: str) -> None:
    sys.argv = [project, "--config-file", f"{os.getcwd()}/{project}.conf"]
    daemons = {"cinder": start_cinder, "nova": start_nova}.get(project)
    if daemons:
        load(f"{project}.monkey_patch").patch(backend="threading")
    sqlalchemy = load("sqlalchemy")
    sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", begin_at_first_write, retval=True)
    listen(daemons() if daemons else load(f"{project}.wsgi.api:application"), config.PORTS[project])


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)  # threads already started would keep a broken service alive
    threading.Event().wait()
