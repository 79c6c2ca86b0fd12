"""Images on a base of the user's."""

import secrets
from contextlib import closing

import pytest

from manyforge.accelerators.cuda import Cuda
from manyforge.errors import UsageError
from manyforge.host import host_access
from manyforge.images import base_rootfs
from manyforge.images.archives import TarEntry, tar_of
from manyforge.images.base import Bases
from manyforge.images.layer_builder import LayerBuilder
from manyforge.images.maker import ImageMaker
from manyforge.images.registry import Registries
from manyforge.model.image import ImageSpec

pytestmark = pytest.mark.docker


def unique(repository="base-for-a-test"):
    return f"{repository}:{secrets.token_hex(6)}"


def on(base, **changes):
    return ImageSpec(**{"kind": "build", "base": base, "pythons": ("3.12",), **changes})


@pytest.mark.exhaustive
def test_a_broken_pull_is_repeated_and_the_base_gets_all_that_it_lacks(
    daemon, maker, registry, own_images, small_system, shell
):
    header = TarEntry("usr/include/vendor.h", f"#define ANSWER 42 // {unique()}\n".encode())
    name = own_images.load(
        unique(f"{registry.address}/vendor"), base_rootfs.root_archive([*small_system, header])
    )
    Registries(daemon, lambda: None).push(name, log=print)
    digest = daemon.api.inspect_distribution(name)["Descriptor"]["digest"]
    daemon.api.remove_image(name)
    blob = max(registry.folder.rglob("data"), key=lambda path: path.stat().st_size)
    whole = blob.read_bytes()
    blob.write_bytes(whole[:-100] + bytes(100))
    lines = []

    def mend_when_noticed(line):
        lines.append(line)
        if line.endswith("trying again"):
            blob.write_bytes(whole)

    image = maker.image(on(name), mend_when_noticed)
    own_images.append(image.name)

    assert sum(line.endswith("trying again") for line in lines) == 1
    assert image.versions["base"] == f"{name}@{digest}"
    assert maker.image(on(name), pytest.fail) == image
    script = """
    echo '#include <iostream>
    #include <vendor.h>
    int main() { std::cout << ANSWER; }' | c++ -x c++ -
    python3.12 -c 'import subprocess; subprocess.check_call("./a.out")'
    """
    assert shell(image, script) == "42"


def test_a_tag_that_moves_counts_from_the_next_run_on(daemon, maker, usual_image, own_images):
    api, name = daemon.api, unique()
    api.tag(usual_image.id, *name.split(":"))
    own_images.append(name)
    lines = []
    first = maker.image(on(name, toolkit=Cuda("12.4"), pythons=("3.8",)), lines.append)
    own_images.append(first.name)
    assert lines == ["adding its description"]
    assert first.versions["base"] == f"{name}@{usual_image.id}"

    container = api.create_container(usual_image.id, ["rm", "/opt/python/cp38-cp38/bin/python"])
    api.start(container)
    api.wait(container)
    moved = api.commit(container, *name.split(":"))["Id"]
    api.remove_container(container)
    assert maker.image(on(name, toolkit=Cuda("12.4"), pythons=("3.8",)), pytest.fail) == first

    with closing(ImageMaker(daemon)) as next_run:
        second = next_run.image(on(name, toolkit=Cuda("12.4"), pythons=("3.8",)), lines.append)
        own_images.append(second.name)
        with pytest.raises(UsageError, match=f"CUDA 11.8, and the image '{name}' has none"):
            next_run.image(on(name, toolkit=Cuda("11.8")), pytest.fail)
    assert "adding Python 3.8" in lines
    assert second.versions["base"] == f"{name}@{moved}"
    assert second.versions["python3.8"].startswith("3.8.")


def test_a_pinned_digest_holds_when_the_tag_has_moved(daemon, registry, own_images, small_system):
    name, pushed = unique(f"{registry.address}/moving"), {}
    for content in (b"first", b"second"):
        root = base_rootfs.root_archive([*small_system, TarEntry("which", name.encode() + content)])
        Registries(daemon, lambda: None).push(own_images.load(name, root), log=print)
        digest = daemon.api.inspect_distribution(name)["Descriptor"]["digest"]
        pushed[digest] = daemon.api.inspect_image(name)["Id"]
        daemon.api.remove_image(name)
    digest, first = next(iter(pushed.items()))
    own_images.append(first)
    with closing(LayerBuilder(daemon, host_access())) as builder:
        base = Bases(daemon, builder).resolve(f"{name}@{digest}", daemon.arch, print)
    assert (base.id, base.pinned) == (first, f"{name}@{digest}")


def test_a_newer_glibc_is_refused(maker, own_images, small_system):
    newer = TarEntry("usr/bin/getconf", b"#!/bin/bash\necho glibc 2.35\n")
    name = own_images.load(unique(), base_rootfs.root_archive([*small_system, newer]))
    with pytest.raises(UsageError, match=f"'{name}' has glibc 2.35"):
        maker.image(on(name), pytest.fail)


def test_a_base_without_a_shell_is_refused(maker, own_images):
    name = own_images.load(unique(), tar_of([TarEntry("only-file")]))
    with pytest.raises(UsageError, match="it has no bash"):
        maker.image(on(name), pytest.fail)


def test_a_base_for_another_processor_is_refused(daemon, maker, own_images):
    other = "aarch64" if daemon.arch == "x86_64" else "x86_64"
    name = own_images.load(unique(), tar_of([TarEntry("only-file")]), other)
    with pytest.raises(UsageError, match=f"is for {other}"):
        maker.image(on(name), pytest.fail)


def test_a_base_that_the_registry_lacks_is_not_asked_for_twice(maker, registry):
    lines = []
    with pytest.raises(UsageError, match=f"cannot pull '{registry.address}/absent:1'"):
        maker.image(on(f"{registry.address}/absent:1"), lines.append)
    assert lines == [f"pulling {registry.address}/absent:1"]


def test_a_malformed_name_is_quoted(maker, registry):
    with pytest.raises(UsageError, match="Not A Name"):
        maker.image(on(f"{registry.address}/Not A Name"), print)
