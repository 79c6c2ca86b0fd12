import io
import tarfile
from contextlib import closing

import pytest
from elftools.elf.elffile import ELFFile

from manyforge.accelerators.cuda import Cuda
from manyforge.errors import UnfitEnvironment
from manyforge.host import host_access
from manyforge.images import base_rootfs
from manyforge.images.conda import CondaChannel
from manyforge.images.emulation import emulates, smallest_program
from manyforge.images.layer_builder import LayerBuilder
from manyforge.images.layer_plan import plan_layers
from manyforge.model.image import ImageSpec
from manyforge.model.platform import Platform


def test_an_arm_image_asks_for_arm_packages_and_shares_no_layer():
    arm, intel = (
        plan_layers(ImageSpec(kind="build", toolkit=Cuda("12.8"), platform=Platform(arch)))
        for arch in ("aarch64", "x86_64")
    )
    specs = " ".join(spec for step in arm.steps for r in step.layer.requests for spec in r.specs)
    assert "gxx_impl_linux-aarch64" in specs and "linux-64" not in specs
    assert arm.steps[-1].env["AUDITWHEEL_PLAT"] == "manylinux_2_28_aarch64"
    assert not {step.name for step in arm.steps} & {step.name for step in intel.steps}


@pytest.mark.slow
def test_the_arm_base_has_the_loader_and_libraries_of_its_programs(tmp_path):
    channel = CondaChannel(host_access(), Platform("aarch64"))
    entries = [
        *base_rootfs.glibc_entries(channel),
        *base_rootfs.micromamba_entries(channel),
    ]
    with tarfile.open(fileobj=io.BytesIO(base_rootfs.root_archive(entries))) as archive:
        archive.extractall(tmp_path, filter="tar")
    for program in (base_rootfs.MICROMAMBA, "usr/bin/getconf"):
        elf = ELFFile(io.BytesIO((tmp_path / program).read_bytes()))
        assert elf.get_machine_arch() == "AArch64"
        loader = next(elf.iter_segments("PT_INTERP")).get_interp_name()
        assert (tmp_path / loader.lstrip("/")).is_file()
        for tag in elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED"):
            assert any((tmp_path / folder / tag.needed).is_file() for folder in ("lib", "lib64"))


def test_the_program_that_tries_emulation_is_for_arm():
    assert ELFFile(io.BytesIO(smallest_program("aarch64"))).get_machine_arch() == "AArch64"


@pytest.mark.docker
def test_the_daemon_is_seen_to_run_its_own_processors_programs(daemon):
    with closing(LayerBuilder(daemon, host_access())) as builder:
        assert emulates(builder, daemon.arch)


@pytest.mark.docker
def test_a_processor_that_the_daemon_cannot_run_is_refused_at_once(daemon, maker, monkeypatch):
    other = "aarch64" if daemon.arch == "x86_64" else "x86_64"
    monkeypatch.setattr("manyforge.images.maker.emulates", lambda *_: False)
    with pytest.raises(UnfitEnvironment, match=f"cannot emulate {other}") as caught:
        maker.image(ImageSpec(kind="build", platform=Platform(other), cross=False), pytest.fail)
    assert "qemu-user-static" in caught.value.next_step
