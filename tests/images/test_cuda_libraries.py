from dataclasses import replace

import pytest

from manyforge.accelerators.cuda import Cuda
from manyforge.model.image import ImageSpec
from tests.helpers import USUAL_IMAGE

pytestmark = pytest.mark.docker

LOADS = """
loads() { %s -c 'import ctypes, sys; ctypes.CDLL(sys.argv[1])' $1 2>/dev/null && echo $1 || true; }
"""


@pytest.mark.exhaustive
def test_one_image_has_cudnn_8_while_another_has_9(daemon, engine, shell):
    script = """
    echo '#include <cudnn.h>
    #include <stdio.h>
    int main() { printf("%d %zu", CUDNN_MAJOR, cudnnGetVersion()); }' >main.c
    gcc -I$CUDA_HOME/include main.c -lcudnn -o main
    ./main
    """
    layers = []
    for name, major in (("cudnn=8", "8"), ("cudnn", "9")):
        image = engine.image(replace(USUAL_IMAGE, cuda_libs=(name,)), print)
        header, library = shell(image, script).split()
        assert header == library[0] == image.versions["cudnn"][0] == major
        layers.append(daemon.api.inspect_image(image.id)["RootFS"]["Layers"])
    assert layers[0][:-3] == layers[1][:-3]


def test_headers_come_without_their_large_libraries(engine, shell, usual_image):
    wanted = ("cublas-headers", "cusolver-headers", "cusparse-headers")
    image = engine.image(replace(USUAL_IMAGE, cuda_libs=wanted), print)
    script = "cd $CUDA_HOME; ls include/cusolverDn.h lib64/libcublas* 2>/dev/null || true"
    assert shell(usual_image, script) == ""
    assert shell(image, script) == "include/cusolverDn.h"
    shell(image, "echo '#include <cusolverDn.h>' | g++ -E -I$CUDA_HOME/include -x c++ - >/dev/null")


def loadable(shell, image, *sonames):
    script = LOADS % image.pythons["3.12"] + "".join(f"loads {name}\n" for name in sonames)
    return shell(image, script).split()


def test_a_bare_runtime_image_offers_only_what_every_system_has(engine, shell):
    image = engine.image(ImageSpec(kind="runtime"), print)
    hidden = ("libgomp.so.1", "libatomic.so.1", "libcudart.so.12", "libcuda.so.1")
    assert loadable(shell, image, "libstdc++.so.6", "libz.so.1", *hidden) == [
        "libstdc++.so.6",
        "libz.so.1",
    ]
    assert shell(image, "command -v cc gcc nvcc ld || env | grep LIBRARY || true") == ""
    assert image.driver_stub is None
    shell(image, f"{image.tool_python} -c 'import elftools, packaging'; {image.uv} --version")


@pytest.mark.exhaustive
def test_a_runtime_image_has_the_libraries_named_and_the_stub_out_of_reach(engine, shell):
    named = ("libatomic.so.1", "libcudart.so.12")
    image = engine.image(ImageSpec(kind="runtime", toolkit=Cuda("12.4"), libraries=named), print)
    stub = f"{image.driver_stub}/libcuda.so.1"
    others = ("libcuda.so.1", "libcublas.so.12", "libgomp.so.1")
    assert loadable(shell, image, *named, stub, *others) == [*named, stub]
    assert "=> /usr/local/cuda/lib64/libcudart.so.12" in shell(image, "ldconfig -p")
    assert image.versions["cuda"].startswith("12.4.")
