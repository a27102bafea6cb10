"""A command that runs on a node, and what came of it."""

import json
import os
import re
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

from support import PATIENCE, wait_until


@dataclass(frozen=True, repr=False)
class Result:
    command: str
    code: int
    stdout: str
    stderr: str

    def __repr__(self) -> str:
        return f"$ {self.command}\n{self.stderr}{self.stdout}[exit {self.code}]"

    @property
    def json(self) -> Any:
        return json.loads(self.stdout)

    @property
    def tokens(self) -> list[str]:
        """What the refusals end with, each once."""
        return sorted(set(re.findall(r"--accept ([0-9a-f]+)$", self.stderr + self.stdout, re.MULTILINE)))

    @property
    def token(self) -> str:
        assert len(self.tokens) == 1, self
        return self.tokens[0]

    def expect(self, code: int, *facts: str) -> "Result":
        """Asserts the exit code, and that the log states each fact."""
        __tracebackhide__ = True
        if self.code != code:
            raise AssertionError(f"expected exit {code}, got {self.code}:\n{self}")
        if missing := [fact for fact in facts if fact not in self.stderr]:
            raise AssertionError(f"the log does not mention {missing}:\n{self}")
        return self

    def ok(self, *facts: str) -> "Result":
        __tracebackhide__ = True
        return self.expect(0, *facts)


class Process:
    """A running command, in a process group of its own."""

    def __init__(self, prefix: Sequence[str], command: Sequence[str], env: Mapping[str, str]) -> None:
        self.command = shlex.join(command)
        self._stdout, self._stderr = _capture(), _capture()
        self._result: Result | None = None
        self._child = subprocess.Popen(
            [*prefix, *command],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=self._stdout,
            stderr=self._stderr,
            start_new_session=True,
        )
        self.pid = self._child.pid

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    @property
    def stderr(self) -> str:
        """The log so far."""
        return self._result.stderr if self._result else _read(self._stderr)

    def wait_for_log(self, pattern: str, timeout: float = PATIENCE) -> None:
        """Waits until the log matches a regular expression."""
        __tracebackhide__ = True
        with suppress(AssertionError):
            wait_until(lambda: not self.running or re.search(pattern, self.stderr), pattern, timeout)
        if not re.search(pattern, self.stderr):
            raise AssertionError(f"never logged {pattern!r}:\n{self.kill()}")

    def wait(self, timeout: float = PATIENCE) -> Result:
        __tracebackhide__ = True
        if self._result is None:
            try:
                code = self._child.wait(timeout)
            except subprocess.TimeoutExpired:
                raise AssertionError(f"still running after {timeout:g} s:\n{self.kill()}") from None
            with self._stdout, self._stderr:
                self._result = Result(self.command, code, _read(self._stdout), _read(self._stderr))
            print(self._result)  # pytest shows this when the test fails
        return self._result

    def kill(self, how: signal.Signals = signal.SIGKILL) -> Result:
        """Signals the command alone, and not its children, then waits for it."""
        self._child.send_signal(how)
        return self.wait()

    def kill_group(self) -> None:
        if self.running:
            os.killpg(self.pid, signal.SIGKILL)
        self.wait()


def _capture() -> IO[bytes]:
    return tempfile.TemporaryFile("a+b")


def _read(file: IO[bytes]) -> str:
    return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0).decode(errors="replace")
