import shlex

from manyforge.model.results import Provenance
from tests.publish.helpers import cell, plain, wheel

ADDRESS = "https://wheels.example/whl"


def test_commands_pin_version_label_and_torch(folder, house):
    own_index = {"torch_index": "https://user:hush@torch.example/cu121"}
    folder.publish(house(cell(), cell("2.5.1", "12.1", job=own_index)), base_url=ADDRESS)
    assert folder.page("index.html").commands["pip"] == [
        f"pip install demo==1.0+pt25cu124 torch==2.5.1 --extra-index-url {ADDRESS}/pt25cu124/",
        "pip install torch==2.5.1+cu121 --index-url https://torch.example/cu121\n"
        "pip install demo==1.0+pt25cu121 torch==2.5.1+cu121"
        f" --extra-index-url {ADDRESS}/pt25cu121/",
    ]
    assert not any(b"hush" in data or b"***" in data for data in folder.everything().values())


def test_torch_from_its_own_index_is_pinned_as_the_job_had_it(folder, house, tmp_path):
    job, files = cell(job={"torch_index": "https://torch.example/cu124"})
    had = Provenance(requirements={"torch": "2.5.1"})
    house.store.run(tmp_path / "house", house.store.result(job, dict(files), provenance=had))
    folder.publish(tmp_path / "house")
    assert folder.page("index.html").commands["uv"][0].startswith("uv pip install torch==2.5.1 -")


def test_torchs_own_index_is_named_by_its_address(folder, house):
    folder.publish(house(cell("2.15.0", "13.4", job={"torch_index": "torch:cu134"})))
    commands = folder.page("index.html").commands
    by_pip = "pip install torch==2.15.0+cu134 --index-url https://download.pytorch.org/whl/cu134"
    assert commands["pip"][0].split("\n")[0] == by_pip
    assert commands["uv"][0].split("\n")[0] == f"uv {by_pip}"


def test_the_newest_torch_comes_first_with_the_latest_release(folder, house):
    folder.publish(house(cell("2.9.0", "12.8"), cell("2.10.0", "12.8", version="1.10")))
    for version in ("1.9", "2.0rc1"):
        folder.publish(house(cell("2.10.0", "12.8", version=version)))
    pins = [command.split()[2] for command in folder.page("index.html").commands["pip"]]
    assert pins == ["demo==1.10+pt210cu128", "demo==1.0+pt29cu128"]


def test_the_page_says_which_pythons_and_processors_there_are(folder, house):
    tags = ["cp310-cp310-manylinux_2_28_x86_64", "cp39-cp39-manylinux_2_28_x86_64"]
    tags.append("cp314-cp314t-manylinux_2_28_aarch64")
    folder.publish(house(*(cell(tag=tag, job={"id": tag}) for tag in tags)))
    text = folder.storage.read("index.html").decode()
    assert "<h2>torch 2.5.1, CUDA 12.4</h2>" in text
    assert "Python 3.9, 3.10, 3.14t · Linux aarch64, Linux x86_64" in text


def test_values_stay_text_in_pages_and_commands(folder, house):
    odd = "\"'><i>$(x)&amp;$title"
    folder.put(odd, wheel("theirs"))
    built = cell(
        headers=f"Requires-Python: {odd}\n", job={"torch_index": f"https://t.example/{odd}"}
    )
    folder.publish(
        house(built, plain(wheel("tool"))), layout="flat", base_url=f"https://w.example/{odd}"
    )
    for key in folder.storage.sizes():
        if key.endswith(".html"):
            assert "i" not in folder.page(key).tags
    assert folder.page("torch-2.5.1_cu124.html").links[0]["data-requires-python"] == odd
    assert f"{odd}/theirs-1.0-py3-none-any.whl" in folder.listed(f"{odd}.html")
    for_torch, for_demo = folder.page("index.html").commands["pip"][0].splitlines()
    assert shlex.split(for_torch)[-1] == f"https://t.example/{odd}"
    assert shlex.split(for_demo)[-1] == f"https://w.example/{odd}/torch-2.5.1_cu124.html"
