"""The ways in which an operator, or a boot, comes to run volinit."""

import copy
from contextlib import ExitStack
from functools import partial
from random import Random

from support.operators import harmless, volumes
from support.operators.oracle import tokens_of
from support.operators.paths import is_within
from support.operators.scene import BRIEFLY, PATIENTLY, Act, Scene, Way, in_one_run
from support.operators.site import Api, Site
from support.process import Result

HERE, REBOOTED, REPLACED = "here", "after a reboot", "on a replacement"
# One refusal can hide another.
MOST_ROUNDS_OF_TOKENS = 4


def go(site: Site, where: str) -> None:
    site.tell(f"start {where}")
    if where == REBOOTED:
        site.reboot()
    elif where == REPLACED:
        site.replace_node()


def by_units(random: Random, site: Site, flags: tuple[str, ...]) -> list[Result]:
    """One `up NAME` for each, as systemd would run them: an inner mount point needs its outer one."""
    at_once = random.random() < 0.4
    waiting = random.sample(site.tables, len(site.tables))
    is_nested = False
    runs: list[Result] = []
    while waiting and not (is_nested and any(run.code for run in runs)):
        ready = [t for t in waiting if not any(is_within(t.mount, o.mount) for o in waiting if o is not t)]
        is_nested |= ready != waiting
        ready = ready if at_once else ready[:1]
        if len(ready) > 1:
            site.tell("at once:")
        runs += site.run_at_once([("up", table.name, *flags) for table in ready])
        waiting = [table for table in waiting if table not in ready]
    return runs


def any_way(site: Site, random: Random) -> Way:
    return partial(by_units, random) if len(site.tables) > 1 and random.random() < 0.5 else in_one_run


def reload(scene: Scene, random: Random) -> None:
    go(scene.site, HERE)
    scene.start(any_way(scene.site, random))


def reboot(scene: Scene, random: Random) -> None:
    go(scene.site, REBOOTED)
    scene.start(any_way(scene.site, random))


def replace_node(scene: Scene, random: Random) -> None:
    go(scene.site, REPLACED)
    scene.start(any_way(scene.site, random))


def reboot_with_a_slow_api(scene: Scene, random: Random) -> None:
    go(scene.site, REBOOTED)
    with scene.site.api(Api.SLOW, random.choice([1.2, 3.3])):
        scene.start(in_one_run, *(("--timeout", "8s") if scene.doubt() else PATIENTLY))


def reboot_with_the_api_down(scene: Scene, random: Random) -> None:
    site = scene.site
    selectors = [table.selector for table in site.tables]
    needs_no_cloud = scene.is_serving() and selectors == [table.selector for table in scene.last_tables]
    go(site, REBOOTED)
    with site.api(Api.DOWN):
        if needs_no_cloud:
            scene.start(any_way(site, random))
        else:
            scene.start(any_way(site, random), *BRIEFLY, doubt="it may need the cloud")


def ask_first(scene: Scene, random: Random) -> None:
    """Asks `check` and `--dry-run`, and then finds out. Mostly the volumes are attached for that."""
    site = scene.site
    go(site, random.choice([HERE, REBOOTED, REBOOTED, REPLACED]))
    if random.random() < 0.8:
        for volume in filter(None, map(site.selected, site.tables)):
            site.attach(volume)
    forecast = scene.oracle.forecast(*scene.patience())
    if random.random() < 0.8:
        scene.oracle.judge_forecast(forecast, *scene.start())
    else:
        go(site, REPLACED)
        scene.oracle.judge_forecast_of_a_replacement(forecast, *scene.start())


def down(scene: Scene, random: Random) -> None:
    """Takes all volumes down, or one. The service may still have a file open, or the API be down."""
    site = scene.site
    tables = random.choice([site.tables, site.tables, [random.choice(site.tables)]])
    extent = random.choice([(), (), ("--keep-attached",)])
    obstacle = random.choice(["none", "none", "none", "busy", "the API"])
    in_use = [path for table in site.tables for path in table.directories if site.locate(path)]
    with ExitStack() as cleanup:
        if obstacle == "the API":
            cleanup.enter_context(site.api(Api.DOWN))
        elif obstacle == "busy" and in_use:
            path = random.choice(in_use)
            site.tell(f"the service keeps {path} open")
            user = site.node.spawn("sh", "-c", 'exec <"$0"; echo open >&2; exec sleep 600', path)
            cleanup.callback(user.kill)
            user.wait_for_log("open")
        volumes.take_down(scene, tables, *extent, *(BRIEFLY if obstacle == "the API" else PATIENTLY))


# After a start that failed


def roll_back(scene: Scene, random: Random) -> None:
    """Goes back to the config and the tags of the last good start."""
    site = scene.site
    if not scene.is_broken:
        return
    site.tables[:] = copy.deepcopy(scene.working_tables)
    for volume in site.cloud.volumes:
        volumes.set_own_tags(volume, scene.working_tags.get(volume, {}))
    site.tell("roll the config and the tags back")
    go(
        site,
        random.choice([REBOOTED, REBOOTED, REPLACED]) if scene.doubt() else random.choice([HERE, REPLACED]),
    )
    scene.start(any_way(site, random))


def give_tokens(scene: Scene, random: Random) -> None:
    """Gives what each refusal printed, by flag or anywhere in the config, where it then stays."""
    site = scene.site
    if not scene.is_broken:
        return
    if any(harmless.about_the_mounts(site)):
        go(site, REBOOTED)
    flags: list[str] = []
    kept = random.choice([None, None, site.accept, random.choice(site.tables).accept])
    way, given = any_way(site, random), set[str]()
    for _ in range(MOST_ROUNDS_OF_TOKENS):
        refusals = scene.last_runs
        if not (tokens := sorted(tokens_of(refusals))):
            break
        given.update(tokens)
        scene.oracle.has_new_token = True
        if kept is None:
            flags += [f"--accept={token}" for token in tokens]
        else:
            kept += tokens
            site.tell(f"{'at the top' if kept is site.accept else 'in a table'}: accept = {kept}")
        runs = scene.start(way, *scene.patience(), *flags, doubt="it has just failed")
        scene.oracle.judge_tokens(given, refusals, runs)
    if kept and scene.is_broken:
        kept[:] = [token for token in kept if token not in given]


STARTS: dict[Act, int] = {
    reload: 3,
    reboot: 5,
    replace_node: 7,
    reboot_with_a_slow_api: 1,
    reboot_with_the_api_down: 1,
    ask_first: 6,
}
REMEDIES: dict[Act, int] = {roll_back: 1, give_tokens: 1}
