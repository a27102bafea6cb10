"""What every act works on."""

import copy
from collections import Counter
from collections.abc import Callable
from random import Random

from support.aws import Volume
from support.operators.oracle import Oracle
from support.operators.service import Service
from support.operators.site import Site
from support.process import Result


class Scene:
    def __init__(self, site: Site, tally: Counter[str]) -> None:
        self.site, self.tally = site, tally
        self.service = Service(site)
        self.oracle = Oracle(site, self.service, tally)
        self.is_broken = False
        self._note_what_works()

    def up(self, *args: str) -> Result:
        result = self.site.run("up", *args)
        self.start_service([result])
        return result

    def start_service(self, runs: list[Result]) -> None:
        self.tally.update(f"exit {run.code} of up" for run in runs)
        self.is_broken = not self.oracle.judge_start(runs)
        if not self.is_broken:
            self._note_what_works()

    def note_move(self, source: Volume, moved: Volume) -> None:
        self.service.note_move(source, moved)
        self.working_tags[moved] = self.working_tags.pop(source, {})

    def _note_what_works(self) -> None:
        self.working_tables = copy.deepcopy(self.site.tables)
        self.working_tags = {volume: dict(volume.tags) for volume in self.site.aws.volumes}


Act = Callable[[Scene, Random], None]
