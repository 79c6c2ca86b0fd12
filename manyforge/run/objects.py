"""Compiled objects and their costs, on their way between builds, machines and runs.

At `--cache-url`, each object lies under its own digest. Each run lists those that it has made or
used in a journal that no other run writes, so any number of writers lose nothing.
"""

import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from manyforge.errors import ForgeError
from manyforge.files import digest_of
from manyforge.logs import Log
from manyforge.model.results import Artifact
from manyforge.run.job_cache import JobCache, download, opened, sealed
from manyforge.run.store import Store
from manyforge.storage.protocol import Storage

Costs = Mapping[str, tuple[float, int]]  # seconds and peak bytes, by unit
FOLDER = "objects-1"
_BLOBS = f"{FOLDER}/blobs"
_MOST_SOURCES = 3  # whose journals are read, where no build of them has finished
_MOST_JOURNALS = 400  # of one source
_DOWNLOADS_AT_ONCE = 8
_PAUSE_AFTER_FAILURE = 60.0  # seconds


@dataclass(frozen=True, kw_only=True)
class Journal:
    objects: tuple[Artifact, ...]
    costs: Costs
    is_whole: bool  # a build has finished, so older sources have nothing to add


@dataclass(kw_only=True)
class Group:
    """What a run knows of the jobs that can share objects."""

    key: str
    objects: dict[str, Artifact] = field(default_factory=dict)  # all that are in the store
    costs: dict[str, tuple[float, int]] = field(default_factory=dict)
    used: dict[str, Artifact] = field(default_factory=dict)  # by this run's builds
    units: set[str] = field(default_factory=set)  # that they asked for
    measured: set[str] = field(default_factory=set)
    is_whole: bool = False
    is_loaded: bool = False
    is_spread: bool = False  # its slices have run on a cluster's workers
    turn: threading.Lock = field(default_factory=threading.Lock)


class Objects:
    """Uploads run beside the builds, so a slow cache holds up nothing but the run's end."""

    def __init__(
        self,
        store: Store,
        cache: JobCache,
        shared: Storage | None,
        *,
        run_id: str,
        project: Path,
        source: str,
        notify: Log,
    ) -> None:
        self._store, self._cache, self._shared, self._notify = store, cache, shared, notify
        self._project, self._source = project, source[:16]
        self._journal = f"{time.time_ns():020}-{self._source}-{run_id}"
        self.may_write = cache.shares_results
        self._groups: dict[str, Group] = {}
        self._stored: set[str] = set()  # digests that the shared cache is known to hold
        self._unsent: set[str] = set()  # keys of groups
        self._changed = threading.Condition()
        self._ending = threading.Event()
        self._has_failed = False
        self._sender = threading.Thread(target=self._keep_sending, daemon=True)
        self._sender.start()

    def group(self, key: str, *, with_objects: bool) -> Group:
        """The first call fetches what earlier runs have left."""
        group = self._groups.setdefault(key, Group(key=key))
        with group.turn:
            if not group.is_loaded:
                group.is_loaded = True
                group.costs |= (
                    self._cache.get_here(self._here(key), dict[str, tuple[float, int]]) or {}
                )
                if self._shared and self._cache.is_shared:
                    with self._optional():
                        self._load(self._shared, group, with_objects)
        return group

    def agreed_costs(self, group: Group, shares: int) -> Costs:
        """All slices must deal by the same times, so the first one fixes them for the others."""
        key = f"{FOLDER}/{group.key}/shares/{self._source}-{shares}"
        if self._shared:
            with self._optional():
                self._shared.swap(key, sealed(key, group.costs), None)
                return opened(key, self._shared.read(key), dict[str, tuple[float, int]]) or {}
        return {}

    def add_object(self, group: Group, artifact: Artifact) -> None:
        with self._changing(group):
            group.objects[artifact.file] = group.used[artifact.file] = artifact

    def add_unit(self, group: Group, unit: str, cost: tuple[float, int] | None) -> None:
        """Of two Pythons, the second may compile only a part, so the larger cost counts."""
        with self._changing(group):
            group.units.add(unit)
            if cost:
                before = group.costs[unit] if unit in group.measured else cost
                group.costs[unit] = (max(before[0], cost[0]), max(before[1], cost[1]))
                group.measured.add(unit)

    def build_ended(self, group: Group, *, is_whole: bool) -> None:
        with self._changing(group):
            group.is_whole |= is_whole

    def close(self) -> bool:
        """Wait for the uploads, and say whether all have arrived."""
        self._ending.set()
        with self._changed:
            self._changed.notify()
            for group in (group for group in self._groups.values() if group.units):
                costs = _own_costs(group) if group.is_whole else group.costs
                with suppress(ForgeError, OSError):  # a full disk is for the jobs to report
                    self._cache.put_here(self._here(group.key), costs)
        self._sender.join()
        return not self._unsent

    def _here(self, key: str) -> str:
        """A shared cache is one project's, but this machine's holds the costs of many."""
        return digest_of(key, str(self._project.absolute()))

    def _load(self, shared: Storage, group: Group, with_objects: bool) -> None:
        objects: dict[str, Artifact] = {}
        for journal in reversed(list(self._likely_journals(shared, group))):
            group.costs |= journal.costs
            objects |= {artifact.file: artifact for artifact in journal.objects if with_objects}
        with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
            found = pool.map(partial(download, shared, _BLOBS, self._store), objects.values())
            for artifact, is_sound in zip(objects.values(), found, strict=True):
                if is_sound:
                    group.objects[artifact.file] = artifact
                    self._stored.add(artifact.sha256)

    def _likely_journals(self, shared: Storage, group: Group) -> Iterator[Journal]:
        """Those of this very source, and then of the last ones, back to a build that finished."""
        by_source: dict[str, list[str]] = {self._source: []}
        for key in sorted(shared.sizes(f"{FOLDER}/{group.key}/journals/"), reverse=True):
            by_source.setdefault(key.rpartition("-")[0].rpartition("-")[2], []).append(key)
        for keys in list(by_source.values())[:_MOST_SOURCES]:
            read = (opened(key, shared.read(key), Journal) for key in keys[:_MOST_JOURNALS])
            yield from (journals := list(filter(None, read)))
            if any(journal.is_whole for journal in journals):
                return

    @contextmanager
    def _changing(self, group: Group) -> Iterator[None]:
        with self._changed:
            yield
            if self.may_write and group.used:
                self._unsent.add(group.key)
                self._changed.notify()

    def _keep_sending(self) -> None:
        while self._shared:
            with self._changed:
                self._changed.wait_for(lambda: self._unsent or self._ending.is_set())
                if not self._unsent:
                    return
                group, is_last_try = self._groups[self._unsent.pop()], self._ending.is_set()
            with self._optional():
                self._send_next(self._shared, group)
                continue
            with self._changed:
                self._unsent.add(group.key)
            if is_last_try:
                return
            self._ending.wait(_PAUSE_AFTER_FAILURE)

    def _send_next(self, shared: Storage, group: Group) -> None:
        """One object, and then the journal, which never names an object that is not there."""
        with self._changed:
            used, costs, is_whole = list(group.used.values()), _own_costs(group), group.is_whole
        waiting = [artifact for artifact in used if artifact.sha256 not in self._stored]
        for artifact in waiting[:1]:
            shared.upload(self._store.path(artifact), f"{_BLOBS}/{artifact.sha256}")
            self._stored.add(artifact.sha256)
        sent = tuple(artifact for artifact in used if artifact.sha256 in self._stored)
        journal = Journal(objects=sent, costs=costs, is_whole=is_whole and not waiting[1:])
        key = f"{FOLDER}/{group.key}/journals/{self._journal}"
        shared.write(key, sealed(key, journal))
        if waiting[1:]:
            with self._changed:
                self._unsent.add(group.key)

    @contextmanager
    def _optional(self) -> Iterator[None]:
        try:
            yield
        except (ForgeError, OSError) as error:
            if not self._has_failed and self._cache.is_shared:
                self._notify(
                    f"the shared cache failed; objects wait here until it is back: {error}"
                )
            self._has_failed = True


def _own_costs(group: Group) -> Costs:
    return {unit: group.costs[unit] for unit in sorted(group.units) if unit in group.costs}
