"""Small wheels, wheelhouses of them, and an index as its readers see it."""

import hashlib
import io
import itertools
import posixpath
import tarfile
import zipfile
from html.parser import HTMLParser
from urllib.parse import unquote_plus

from manyforge.accelerators import accelerator_of
from manyforge.model.cell import torch_tag
from manyforge.model.results import Trial
from manyforge.publish.publisher import PublishRequest, publish
from manyforge.storage.open import open_storage
from tests.helpers import make_job
from tests.wheelhouse.helpers import Store


def wheel(name="demo", version="1.0", *, tag="py3-none-any", headers="", filler=b""):
    """File name and bytes."""
    info = f"{name}-{version}.dist-info"
    members = {
        f"{name.lower()}/__init__.py": f"__version__ = {version!r}\n",
        f"{name.lower()}/filler.bin": filler,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{headers}",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    members[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*members, f"{info}/RECORD"])
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for path, content in members.items():
            archive.writestr(zipfile.ZipInfo(path), content)
    return f"{name}-{version}-{tag}.whl", data.getvalue()


def sdist(name="demo", version="1.0"):
    text = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nRequires-Python: >=3.9\n"
    member = tarfile.TarInfo(f"{name}-{version}/PKG-INFO")
    member.size = len(text)
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(text.encode()))
    return f"{name}-{version}.tar.gz", data.getvalue()


def plain(*files, id="wheel", **job):
    """A job and its files."""
    return make_job(id, **job), files


def cell(torch="2.5.1", cuda="12.4", *, name="demo", version="1.0", job=None, **content):
    """A job of a torch matrix, with its labelled wheel."""
    label = f"pt{torch_tag(torch)}{accelerator_of(cuda).label}"
    facts = {"id": f"{name}_{label}", "torch": torch, "cuda": cuda, "local_version": label}
    return plain(wheel(name, f"{version}+{label}", **content), **{**facts, **(job or {})})


class Houses:
    """Makes wheelhouses as a run does. A job without files has failed."""

    def __init__(self, root):
        self.root = root
        self.store = Store(root / "store")
        self._numbers = itertools.count()

    def __call__(self, *jobs):
        folder = self.root / f"wheelhouse{next(self._numbers)}"
        tried = (Trial(file="", python="3.11", status="passed"),)
        results = (self.store.result(job, dict(files), trials=tried) for job, files in jobs)
        self.store.run(folder, *results)
        return folder


class Recorder:
    def __init__(self):
        self.warnings = []

    def begin(self, step, files, size):
        pass

    def advance(self, files, size):
        pass

    def warn(self, message):
        self.warnings.append(message)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.commands = set(), [], {"pip": [], "uv": []}
        self._open = None
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "a":
            self.links.append(dict(attributes))
        if tag == "pre":
            self._open = self.commands[dict(attributes)["class"]]
            self._open.append("")

    def handle_endtag(self, tag):
        if tag == "pre":
            self._open = None

    def handle_data(self, data):
        if self._open:
            self._open[-1] += data


class Place:
    def __init__(self, url, endpoint_url=None):
        self.url, self.endpoint_url = url, endpoint_url
        self.storage = open_storage(url, endpoint_url=endpoint_url)
        self.warnings = []

    def publish(self, wheelhouse, watcher=None, **flags):
        watcher = watcher or Recorder()
        self.warnings = watcher.warnings
        where = {"destination": self.url, "endpoint_url": self.endpoint_url}
        return publish(PublishRequest(wheelhouse=wheelhouse, **{**where, **flags}), watcher)

    def put(self, folder, file):
        self.storage.write(f"{folder}/{file[0]}".lstrip("/"), file[1])

    def everything(self):
        return {key: self.storage.read(key) for key in self.storage.sizes()}

    def page(self, key):
        return Page(self.storage.read(key).decode())

    def listed(self, key):
        """The keys that a page links to, each having been fetched and held against its hashes."""
        keys = []
        for link in self.page(key).links:
            path, _, digest = link["href"].partition("#sha256=")
            keys.append(posixpath.normpath(posixpath.join(key, "..", unquote_plus(path))))
            assert hashlib.sha256(self.storage.read(keys[-1])).hexdigest() == digest
            if announced := link.get("data-core-metadata"):
                metadata = self.storage.read(f"{keys[-1]}.metadata")
                assert announced == f"sha256={hashlib.sha256(metadata).hexdigest()}"
        return keys


class FolderPlace(Place):
    def __init__(self, path):
        super().__init__(str(path))
        self.path = path

    def delete(self, key):
        (self.path / key).unlink()


class BucketPlace(Place):
    def __init__(self, bucket):
        super().__init__(bucket.url, bucket.endpoint)
        self.bucket = bucket

    def delete(self, key):
        self.bucket.client.delete_object(Bucket=self.bucket.name, Key=f"whl/{key}")
