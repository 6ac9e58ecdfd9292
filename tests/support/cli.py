"""Runs the real `turnlog` command in a process of its own."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass

COMMAND = [sys.executable, "-P", "-m", "turnlog"]


def environment(env=None):
    """This process's environment, without the developer's own settings and keys."""
    clean = {k: v for k, v in os.environ.items() if not k.startswith(("TURNLOG_", "ANTHROPIC_", "OPENAI_"))}
    return clean | {name: str(value) for name, value in (env or {}).items()}


@dataclass(frozen=True)
class Result:
    code: int
    out: str
    err: str

    def ok(self):
        assert self.code == 0, self
        return self

    def json(self):
        return json.loads(self.ok().out)

    def json_lines(self):
        return [json.loads(line) for line in self.ok().out.split("\n") if line]

    def error(self, code=1):
        """The one line that a failed command printed."""
        assert self.code == code, self
        assert len(self.err.splitlines()) == 1, self.err
        assert "Traceback" not in self.err and "Unexpected" not in self.err, self.err
        return self.err.strip()


def turnlog(*args, cwd, env=None, input="", timeout=120):
    """Run a command to its end. In an async test, use `await asyncio.to_thread(turnlog, ...)`."""
    done = subprocess.run(
        [*COMMAND, *map(str, args)],
        cwd=cwd,
        env=environment(env),
        input=input.encode() if isinstance(input, str) else input,
        capture_output=True,
        timeout=timeout,
    )
    return Result(done.returncode, done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace"))


def paste(line, *, cwd, env=None):
    """Run a printed command as it stands, through a shell."""
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    env = environment({"PATH": path} | (env or {}))
    done = subprocess.run(line, shell=True, cwd=cwd, env=env, input="", capture_output=True, text=True, timeout=120)
    return Result(done.returncode, done.stdout, done.stderr)


def spawn(*args, cwd, env=None, **popen):
    """Start a command and leave it running. The caller ends it."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    return subprocess.Popen([*COMMAND, *map(str, args)], cwd=cwd, env=environment(env), **(pipes | popen))
