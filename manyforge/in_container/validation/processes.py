"""Starting a trial's processes with the environment variables that a user would have."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from manyforge.in_container.validation import reasons
from manyforge.in_container.validation.commands import Outcome, clean_variables, probe, run
from manyforge.in_container.validation.environment import TrialEnvironment
from manyforge.in_container.validation.request import TrialSetup
from manyforge.model.user_variables import apply_env

_ONLY_LINK = {"LD_TRACE_LOADED_OBJECTS": "1", "LD_BIND_NOW": "1", "LD_WARN": "1"}


class Processes:
    """Runs commands in one environment, and adds the driver's stub once one of them needs it."""

    def __init__(self, setup: TrialSetup, environment: TrialEnvironment, *, has_gpu: bool) -> None:
        self.setup = setup
        self.environment = environment
        self.request = environment.request
        self._can_stub = not has_gpu and self.request.driver_stub is not None
        self.uses_stub = self._can_stub and setup.links_driver

    def run(self, argv: Sequence[str], settings: Mapping[str, str], folder: Path) -> Outcome:
        return self._with_driver(lambda: run(argv, self._variables(settings), folder))

    def _variables(self, settings: Mapping[str, str]) -> dict[str, str]:
        own_libraries = self.request.machine_has_libraries and not self.request.isolated
        variables = clean_variables(keep_library_path=own_libraries)
        if self.request.cuda_home:
            variables["CUDA_HOME"] = self.request.cuda_home
        variables = apply_env(variables, settings)
        root = self.environment.root
        variables |= {"VIRTUAL_ENV": str(root), "PYTHONUNBUFFERED": "1"}
        variables["PATH"] = os.pathsep.join(
            [str(self.environment.scripts), variables.get("PATH", os.defpath)]
        )
        if self.request.gpu == "off":
            variables["CUDA_VISIBLE_DEVICES"] = ""
        if self.uses_stub:
            folders = (variables.get("LD_LIBRARY_PATH"), self.request.driver_stub)
            variables["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
        return variables

    def _with_driver(self, command: Callable[[], Outcome]) -> Outcome:
        """Frameworks take the stub for a broken driver, so it comes only when it is asked for."""
        had_stub = self.uses_stub
        outcome = command()
        if outcome.ok or had_stub or not self._can_stub or "libcuda.so" not in outcome.output:
            return outcome
        self.uses_stub = True
        return command()

    def probe(self, question: str, **arguments: Any) -> Outcome:
        python = self.environment.python
        return self._with_driver(
            lambda: probe(python, question, self._variables({}), Path.cwd(), **arguments)
        )

    def probe_arithmetic(self, question: str, **arguments: Any) -> Outcome:
        """If the mode changes, ask again with other projects' modules imported beforehand."""
        outcome = self.probe(question, **arguments)
        loaded = outcome.answer.get("arithmetic_changed_among", ())
        others = [name for name in loaded if name.partition(".")[0] not in self.setup.own_names]
        return self.probe(question, **arguments, first=others) if others else outcome

    def link(self, argv: Sequence[str | Path], folders: Sequence[str]) -> Outcome:
        def list_libraries() -> Outcome:
            variables = self._variables({}) | _ONLY_LINK
            search = [*folders, *filter(None, [variables.get("LD_LIBRARY_PATH")])]
            variables["LD_LIBRARY_PATH"] = ":".join(search)
            return reasons.as_load_failure(run(argv, variables, Path.cwd(), echo=False))

        return self._with_driver(list_libraries)
