"""A project folder and an object cache in a container, in which tests run jobs."""

import json
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from textwrap import dedent
from types import SimpleNamespace

DRIVER = Path(__file__).with_name("driver.py")


class Job(SimpleNamespace):
    @property
    def outcomes(self):
        """By the source's file name, probes aside."""
        return {
            Path(note["source"]).name: note["outcome"] for note in self.notes if not note["probe"]
        }

    @property
    def outcome(self):
        (only,) = self.outcomes.values()
        return only

    @property
    def reason(self):
        (only,) = self.stats["reasons"]
        return only


@dataclass(frozen=True)
class Lab:
    sandbox: object
    image: object
    name: str = field(default_factory=lambda: secrets.token_hex(4))

    def job(self, script, files=None, *, python="3.11", cache="", expect=0, **shim):
        order = {
            "script": dedent(script),
            "files": {name: dedent(text) for name, text in (files or {}).items()},
            "folder": f"/project/{self.name}",
            "cache": f"/manyforge/cache/objects/{self.name}{cache}",
            "python": python,
            "base": self.image.pythons[python],
            "uv": self.image.uv,
            "shim": {"slots": 2} | shim,
        }
        work, lines = self.sandbox.work, []
        command = [self.image.tool_python, str(work / DRIVER.name), json.dumps(order)]
        status = self.sandbox.run([*command, str(work / "result.json")], log=lines.append)
        assert status == 0, "\n".join(lines)
        job = Job(**json.loads(self.sandbox.read(work / "result.json")))
        assert job.status == expect, job.output
        return job
