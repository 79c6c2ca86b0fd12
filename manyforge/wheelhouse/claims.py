"""Within one run, a file name is given once: a later job never overwrites an earlier one's."""

from dataclasses import replace

from manyforge.model.results import Artifact, Failure
from manyforge.wheelhouse.manifest import JobRecord


class Claims:
    def __init__(self) -> None:
        self._artifacts: dict[str, tuple[JobRecord, Artifact]] = {}
        self._rejected: dict[str, Artifact] = {}

    def settle(self, record: JobRecord) -> JobRecord:
        """Return the record with the names and bytes that it may have."""
        clash = next(filter(None, (self._clash(record, item) for item in record.artifacts)), None)
        if clash:
            rejected = record.rejected + record.artifacts
            record = replace(
                record, status="failed", failure=clash, artifacts=(), rejected=rejected
            )
        kept = (self._artifacts.setdefault(item.file, (record, item)) for item in record.artifacts)
        return replace(
            record,
            artifacts=tuple(item for _, item in kept),
            rejected=tuple(self._own_name(record, item) for item in record.rejected),
        )

    def _clash(self, record: JobRecord, artifact: Artifact) -> Failure | None:
        first, kept = self._artifacts.get(artifact.file, (record, artifact))
        if kept == artifact or (first.stage == record.stage and _is_pure(artifact)):
            return None
        return Failure(
            cause=f"jobs {first.id} and {record.id} give different bytes as {artifact.file}",
            next_step='tell them apart with `local-version`, such as "pt{torch}{cuda}", '
            "or drop one with `exclude`",
        )

    def _own_name(self, record: JobRecord, artifact: Artifact) -> Artifact:
        if self._rejected.setdefault(artifact.file, artifact) == artifact:
            return artifact
        return replace(artifact, file=f"{record.id}/{artifact.file}")


def _is_pure(artifact: Artifact) -> bool:
    return artifact.file.endswith("-none-any.whl")
