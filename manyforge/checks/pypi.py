"""The check of what PyPI asks of an upload, beyond what installers ask.

The rules are those of `forklift` in warehouse's source, as of August 2026.
"""

import io
import re
from collections.abc import Iterator
from email.utils import parseaddr
from typing import cast

from packaging.metadata import Metadata, RawMetadata, parse_email
from packaging.utils import canonicalize_name
from rich.filesize import decimal

from manyforge.checks.subject import Faults, Subject, error, warning
from manyforge.model.expected import DEFAULT_MAX_SIZE, Expected
from manyforge.wheels.archive import BadArchive
from manyforge.wheels.dist_info import COMMAND_GROUPS, parse_entry_points

_MIB = 1 << 20
_USUAL_LIMIT, _HIGHEST_LIMIT = 100 * _MIB, 1024 * _MIB
_PACKING_RATIO, _RATIO_COUNTS_FROM = 50, 64 * _MIB
_LONGEST_SUMMARY, _LONGEST_URL_LABEL = 512, 32
_NO_VALUE = ("", "UNKNOWN")
_PLATFORM = re.compile(
    r"any|win32|win_(arm64|amd64|ia64)|linux_armv[67]l|manylinux(1|2010)_(x86_64|i686)"
    r"|manylinux2014_(x86_64|i686|aarch64|armv7l|ppc64|ppc64le|s390x)"
    r"|(many|musl)linux_\d+_\d+_(x86_64|i686|aarch64|armv7l|ppc64le|s390x|riscv64)"
    r"|manylinux_\d+_\d+_ppc64"
    r"|macosx_(10_\d+|(1[1-5]|26)_0)_(ppc(64)?|i386|x86_64|arm64|intel|fat(3|64)?|universal2?)"
    r"|ios_\d+_\d+_(arm64|x86_64)_iphone(os|simulator)"
    r"|android_\d+_(armeabi_v7a|arm64_v8a|x86|x86_64)|pyemscripten_\d+_\d+_wasm32"
)


def pypi(subject: Subject, expected: Expected) -> Faults:
    if subject.damage:
        return
    if subject.kind == "libraries":
        if expected.for_pypi:
            yield error("", "PyPI takes only wheels and sdists")
        return
    for reason in (*_of_the_file(subject, expected), *_of_the_metadata(subject, expected)):
        yield (error if expected.for_pypi else warning)("", f"PyPI would refuse it: {reason}")


def _of_the_file(subject: Subject, expected: Expected) -> Iterator[str]:
    for platform in subject.name.platforms if subject.name else ():
        # `platform-tag` has warned of these.
        is_told = platform.startswith("linux_") and not expected.for_pypi
        if not _PLATFORM.fullmatch(platform) and not is_told:
            yield f"it does not know the platform {platform}"
    if subject.name and subject.name.variant and expected.for_pypi:
        yield "it takes no variant wheels"
    # One who sets `max-size` knows the project's limit, and a labelled file is for another index.
    limit = _USUAL_LIMIT if expected.max_size in (None, DEFAULT_MAX_SIZE) else _HIGHEST_LIMIT
    if subject.size > limit and (expected.for_pypi or not subject.label):
        raised = "; if the project has a higher limit, give it as `max-size`"
        over = f"{decimal(subject.size)} is over its limit of {limit // _MIB} MiB"
        yield over + raised * (limit == _USUAL_LIMIT)
    unpacked = sum(member.size for member in subject.members.values())
    if subject.name and unpacked > max(_RATIO_COUNTS_FROM, _PACKING_RATIO * subject.size):
        yield f"it unpacks to more than {_PACKING_RATIO} times its size"
    if subject.zip_oddities:
        yield f"the zip file has {' and '.join(sorted(subject.zip_oddities))}"
    if subject.kind == "sdist" and len({_top(path) for path in subject.members}) != 1:
        yield "its files are not all in one folder"
    try:
        for entry in parse_entry_points(subject.entry_points):
            if entry.group in COMMAND_GROUPS and not re.fullmatch(r"[\w.-]+", entry.name):
                yield f'"{entry.name}" is not a name for a command'
    except BadArchive:
        yield "its entry_points.txt cannot be read"


def _top(path: str) -> str:
    return path.removeprefix("./").partition("/")[0]


def _of_the_metadata(subject: Subject, expected: Expected) -> Iterator[str]:
    place = next(
        (path for path in subject.texts if path.endswith(("/METADATA", "/PKG-INFO"))), None
    )
    if place is None:
        return
    try:
        metadata = Metadata.from_raw(_as_uploaded(subject.texts[place]))
    except ExceptionGroup as group:
        yield from (" ".join(str(finding).split()) for finding in group.exceptions)
        return
    except RecursionError:
        yield "a requirement is nested too deeply"
        return
    if metadata.version.local and expected.for_pypi:
        yield f"its version has the label +{metadata.version.local}"
    name = canonicalize_name(metadata.name).replace("-", "_")
    if subject.name and subject.name.name != name:
        yield f'the file name must start with "{name}"'
    if subject.kind == "sdist" and subject.file != f"{name}-{metadata.version}.tar.gz":
        yield f"the file must be named {name}-{metadata.version}.tar.gz"
    folder = place.rpartition("/")[0] + ("/licenses" if subject.name else "")
    for file in metadata.license_files or ():
        if f"{folder}/{file}" not in subject.members:
            yield f"it declares the licence file {folder}/{file}, and lacks it"
    yield from _of_the_fields(metadata)
    yield from _of_the_links(metadata)


def _as_uploaded(text: bytes) -> RawMetadata:
    """PyPI judges the fields that the upload tool sends, and those are more forgiving."""
    fields = parse_email(text)[0]
    if fields.get("metadata_version", "") < "2.4":  # setuptools wrote it before it was a field
        fields.pop("license_files", None)
    kept = {key: value for key, value in fields.items() if str(value).strip() not in _NO_VALUE}
    return cast(RawMetadata, kept)


def _of_the_fields(metadata: Metadata) -> Iterator[str]:
    from trove_classifiers import classifiers

    if len(metadata.summary or "") > _LONGEST_SUMMARY:
        yield f"its summary is longer than {_LONGEST_SUMMARY} characters"
    for classifier in metadata.classifiers or ():
        if classifier not in classifiers:
            yield f'the classifier "{classifier}" is unknown or withdrawn'
    for requirement in metadata.requires_dist or ():
        if requirement.url:
            yield f"it requires {requirement.name} by a URL"
    content_type = (metadata.description_content_type or "text/x-rst").lower()
    if metadata.description and content_type.startswith("text/x-rst"):
        from readme_renderer import rst  # slow to import

        complaints = io.StringIO()
        if rst.render(metadata.description, stream=complaints) is None:
            complaint = complaints.getvalue().strip().partition("\n")[0].removeprefix("<string>:")
            yield f"its description is not valid reStructuredText (line {complaint})"


def _of_the_links(metadata: Metadata) -> Iterator[str]:
    labelled = metadata.project_urls or {}
    for label in labelled:
        if not 0 < len(label) <= _LONGEST_URL_LABEL:
            yield f'the label "{label}" of a URL must have 1 to {_LONGEST_URL_LABEL} characters'
    for url in (*filter(None, (metadata.home_page, metadata.download_url)), *labelled.values()):
        if not re.match(r"(?i)https?:", url):
            yield f'"{url}" is not an http or https URL'
    for field in (metadata.author_email, metadata.maintainer_email):
        address = parseaddr(field or "")[1]
        if address and not re.fullmatch(r"[^@\s]+@[^@\s.]+(\.[^@\s.]+)+", address):
            yield f'"{address}" is not an e-mail address'
