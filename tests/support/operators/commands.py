"""The ways in which an operator, or a boot, comes to run volinit."""

import re
import shlex
from contextlib import ExitStack
from random import Random

from support.operators.scene import Act, Scene
from support.operators.site import Api, Site

PATIENTLY = ("--timeout", "20s")
HERE, REBOOTED, REPLACED = PLACES = ("here", "after a reboot", "on a replacement")


def go(site: Site, where: str) -> None:
    site.tell(f"start {where}")
    if where == REBOOTED:
        site.node.reboot()
    elif where == REPLACED:
        site.replace_node()


def reload(scene: Scene, _: Random) -> None:
    go(scene.site, HERE)
    scene.up()


def reboot(scene: Scene, _: Random) -> None:
    go(scene.site, REBOOTED)
    scene.up()


def reboot_with_a_slow_api(scene: Scene, random: Random) -> None:
    go(scene.site, REBOOTED)
    with scene.site.api(Api.SLOW, random.choice([1.2, 3.3])):
        scene.up("--timeout", "8s")


def reboot_with_the_api_down(scene: Scene, _: Random) -> None:
    go(scene.site, REBOOTED)
    with scene.site.api(Api.DOWN):
        scene.up()


def replace_node(scene: Scene, _: Random) -> None:
    go(scene.site, REPLACED)
    scene.up()


def accept_new_layout(scene: Scene, _: Random) -> None:
    go(scene.site, REBOOTED)
    scene.up("--new-layout")


def run_units(scene: Scene, random: Random) -> None:
    """Runs the installed units one by one, in any order that systemd could choose."""
    site = scene.site
    go(site, random.choice(PLACES))
    if site.run("install").code:
        scene.is_broken = True
        return
    files = sorted(site.node.path("/etc/systemd/system").glob("volinit-*.service"))
    waiting = {file.name: file.read_text() for file in files}
    runs = []
    while waiting:
        ready = [name for name, unit in waiting.items() if not waiting.keys() & settings(unit, "After")]
        [command] = settings(waiting.pop(random.choice(ready)), "ExecStart")
        runs.append(site.run(*shlex.split(command)[1:]))
        if runs[-1].code:
            break
    scene.start_service(runs)


def settings(unit: str, key: str) -> list[str]:
    return re.findall(rf"^{key}=(.*)$", unit, re.MULTILINE)


def check(scene: Scene, random: Random) -> None:
    """Asks `check`, and then finds out."""
    forecast = scene.oracle.ask_check()
    if forecast.passed:
        where = random.choice(PLACES)
        go(scene.site, where)
        scene.oracle.judge_pass(forecast, where, scene.up(*PATIENTLY))
    else:
        scene.oracle.judge_alarm(first_failure(scene))


def first_failure(scene: Scene) -> str | None:
    for where in PLACES:
        go(scene.site, where)
        if scene.up().code:
            return where
    return None


def down(scene: Scene, random: Random) -> None:
    """Takes all volumes down, or one. The service may still have a file open, or the API be down."""
    site = scene.site
    tables = random.choice([site.tables, site.tables, [random.choice(site.tables)]])
    extent = random.choice([(), (), ("--keep-attached",)])
    obstacle = random.choice(["none", "none", "busy", "busy", "the API"])
    in_use = [path for table in site.tables for path in table.paths if site.volume_at(path)]
    with ExitStack() as cleanup:
        if obstacle == "the API":
            cleanup.enter_context(site.api(Api.DOWN))
        elif obstacle == "busy" and in_use:
            path = random.choice(in_use)
            site.tell(f"the service keeps {path} open")
            user = site.node.spawn("sh", "-c", 'exec <"$0"; echo open >&2; exec sleep 600', path)
            cleanup.callback(user.kill)
            user.wait_for_log("open")
        before = site.state()
        patience = () if obstacle == "the API" else PATIENTLY
        result = site.run("down", *(table.name for table in tables), *extent, *patience)
        scene.tally[f"exit {result.code} of down"] += 1
        scene.oracle.judge_down(before, tables, result)


STARTS: dict[Act, int] = {
    reload: 2,
    reboot: 2,
    reboot_with_a_slow_api: 1,
    reboot_with_the_api_down: 1,
    replace_node: 3,
    accept_new_layout: 1,
    run_units: 2,
    check: 6,
}
