"""Where each layout keeps a file, and which variant it belongs to."""

import re

from packaging.version import InvalidVersion, Version

from manyforge.errors import UsageError
from manyforge.plan.job_facts import JobFacts
from manyforge.plan.placeholders import fill
from manyforge.publish.catalog import IndexSettings, LayoutName
from manyforge.wheels.names import FileName

DEFAULT_FOLDER_TEMPLATE = "torch-{torch_version}_{cuda}"
# The folder of the files that belong to no variant.
SHARED: dict[LayoutName, str] = {"simple": "simple", "flat": "any"}
# In order of preference; the second serves where the first is somebody else's page.
LANDING_PAGES = ("index.html", "manyforge.html")

_FOLDER = re.compile(r"\w[\w.+-]*(/\w[\w.+-]*)*", re.ASCII)


def place(
    settings: IndexSettings, job: JobFacts, file: str, name: FileName
) -> tuple[str, tuple[str, ...]]:
    """The key of a job's file, and its variant if it has one."""
    variant = _label(job, name)
    template = settings.folder_template or DEFAULT_FOLDER_TEMPLATE
    if settings.layout == "flat" and name.tags and (job.torch or "{torch" not in template):
        variant = _folder(template, job)
    shared = SHARED[settings.layout]
    folder = variant or shared
    key = f"{folder}/{file}" if settings.layout == "flat" else f"{folder}/{name.project}/{file}"
    return key, () if folder == shared else (folder,)


def variants_of_adopted(layout: LayoutName, key: str, name: FileName) -> tuple[str, ...]:
    """The variant of a file of which nothing is known but its key."""
    folder = key.rpartition("/")[0]
    label = name.version.local or ""
    if layout == "simple":
        top = folder.partition("/")[0]
        folder = top if top == SHARED[layout] or label.endswith(f".{top}") else label
    elif not folder or _is_taken(folder):
        folder = label
    return () if folder in ("", SHARED[layout]) else (folder,)


def _label(job: JobFacts, name: FileName) -> str:
    """The job's own label. What the project put before it, such as a commit, is no variant."""
    label = name.version.local
    if not label or not job.local_version:
        return ""
    try:
        own = Version(f"0+{job.local_version}").local or ""
    except InvalidVersion:
        return label
    return own if f".{own}." in f".{label}." else label


def _is_taken(folder: str) -> bool:
    """Whether `<folder>.html` would be another page."""
    return f"{folder}.html" in LANDING_PAGES or folder.endswith("/index")


def _folder(template: str, job: JobFacts) -> str:
    folder = fill(template, job.cell, job.gpu_archs, shell=False)
    if not _FOLDER.fullmatch(folder) or _is_taken(folder):
        raise UsageError(
            f"--folder-template {template!r} gives the folder {folder!r} for the job {job.id}",
            next_step="use letters, digits, `._+-/` and the placeholders {cuda}, {cuda_version},"
            " {torch}, {torch_version} and {arch}; `index` and `manyforge` are taken",
        )
    return folder
