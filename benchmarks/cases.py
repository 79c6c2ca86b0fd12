"""What is measured, and the figure that each case must reach."""

import base64
import hashlib
import shutil
import statistics
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from uv import find_uv_bin

from benchmarks.contenders import ALL_PYTHONS, PYTHONS, Bench, Project
from benchmarks.measuring import MEGABYTE, measure, say
from benchmarks.scale import SIZES, run_at


@dataclass(frozen=True)
class Row:
    case: str
    ours: str
    others: str
    result: str
    target: str
    met: bool


def _against(case: str, ours: float, others: Mapping[str, tuple[float, float | None]]) -> Row:
    """`others` has each one's seconds, and how many times as fast we must be."""
    targets = {name: goal for name, (_, goal) in others.items() if goal}
    return Row(
        case,
        f"{ours:.1f} s",
        "; ".join(f"{name} {seconds:.1f} s" for name, (seconds, _) in others.items()),
        "; ".join(f"{seconds / ours:.2f}x" for seconds, _ in others.values()),
        "; ".join(f"{goal:g}x" for goal in targets.values()),
        all(others[name][0] / ours >= goal for name, goal in targets.items()),
    )


def _within(case: str, seconds: float, limit: float) -> Row:
    return Row(case, f"{seconds:.2f} s", "", "", f"under {limit:g} s", seconds < limit)


class Cases:
    """Each public method is a case. A time that two cases need is measured once."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench

    @cached_property
    def _plain(self) -> Project:
        return Project(self._bench, "plain", ALL_PYTHONS)

    @cached_property
    def _ours_cold(self) -> float:
        return self._plain.run(PYTHONS, "--rebuild")

    @cached_property
    def _peers_cold(self) -> tuple[float, float]:
        return self._plain.run_peer(), self._plain.run_peer(ccache=True)

    def plain(self) -> Iterator[Row]:
        ours, (peer, ccache) = self._ours_cold, self._peers_cold
        others = {"cibuildwheel": (peer, 2.5), "with ccache": (ccache, 1)}
        yield _against("Plain CUDA, empty compiler cache", ours, others)

    def unchanged(self) -> Iterator[Row]:
        _ = self._ours_cold
        yield _within("Nothing changed", self._plain.run(PYTHONS, expect="cached"), 3)

    def edit(self) -> Iterator[Row]:
        # Without ccache, cibuildwheel keeps nothing from run to run: its first time stands.
        _, (peer, _) = self._ours_cold, self._peers_cold
        with (self._plain.folder / "bench_plain/__init__.py").open("a") as stream:
            stream.write("EDITED = True\n")
        ours, ccache = self._plain.run(PYTHONS), self._plain.run_peer(ccache=True)
        others = {"cibuildwheel": (peer, 6), "with a warm ccache": (ccache, None)}
        yield _against("One Python file edited", ours, others)

    def five(self) -> Iterator[Row]:
        # In the order 1, 5, 5, 1, so that a machine that drifts favours neither.
        turns = (("3.12",), ALL_PYTHONS, ALL_PYTHONS, ("3.12",))
        times = [self._plain.run(some, "--rebuild") for some in turns]
        one, five = statistics.mean(times[::3]), statistics.mean(times[1:3])
        yield Row(
            "Plain CUDA, five interpreters against one",
            f"{five:.1f} s",
            f"one interpreter {one:.1f} s",
            f"{five / one:.2f}x as long",
            "at most 1.5x",
            five / one <= 1.5,
        )

    def retag(self) -> Iterator[Row]:
        bench, tags = self._bench, ["--python-tag", "py3", "--abi-tag", "none"]
        wheel = _large_wheel(bench.folder, 119 * MEGABYTE)
        ours = bench.manyforge("retag", wheel, *tags, "--output", "retagged")
        peer = measure(
            [bench.peer_python, "-m", "wheel", "tags", *tags, wheel], folder=bench.folder
        )
        case = f"Retag of a {wheel.stat().st_size / MEGABYTE:.0f} MB wheel"
        yield _against(case, ours.seconds, {"`wheel tags`": (peer.seconds, 5)})
        mine, theirs = ours.memory / MEGABYTE, peer.memory / MEGABYTE
        others = f"`wheel tags` {theirs:.0f} MB"
        yield Row("Its memory", f"{mine:.0f} MB", others, "", "under 150 MB", mine < 150)

    def startup(self) -> Iterator[Row]:
        project = self._bench.folder / "matrix"
        shutil.copytree(Path(__file__).parent / "projects/plain", project)
        (project / "pyproject.toml").write_text('[project]\nname = "matrix"\nversion = "1"\n')
        stages = "".join(
            f"[stage.s{number}]\nenv.N = '{number}'\nlocal-version = 's{number}{{cuda}}'\n"
            for number in range(50)
        )
        axes = f"python = {list(ALL_PYTHONS)}\ncuda = ['12.4', '12.6', '12.8', '12.9']\n"
        (project / "manyforge.toml").write_text(axes + stages)
        for case, arguments, limit in (
            ("`plan` for 1,000 jobs", ["plan"], 1),
            ("`--help`", ["--help"], 0.5),
        ):
            times = [self._bench.manyforge(*arguments, folder=project).seconds for _ in range(5)]
            yield _within(case, statistics.median(times), limit)

    def scale(self) -> Iterator[Row]:
        for case, (size, enlarge) in SIZES.items():
            tenth, whole = (run_at(self._bench, one, enlarge) for one in (size // 10, size))
            longer, larger = whole.seconds / tenth.seconds, whole.memory / tenth.memory
            yield Row(
                case,
                f"{whole.seconds:.1f} s, {whole.memory / MEGABYTE:.0f} MB",
                f"a tenth: {tenth.seconds:.1f} s, {tenth.memory / MEGABYTE:.0f} MB",
                f"{longer:.1f}x as long, {larger:.1f}x the memory",
                "at most 10x",
                max(longer, larger) <= 10,
            )

    def torch(self) -> Iterator[Row]:
        project = Project(self._bench, "torch", PYTHONS)
        ours = project.run(PYTHONS, "--rebuild")
        peer, ccache = project.run_peer(), project.run_peer(ccache=True)
        others = {"cibuildwheel": (peer, 2.5), "with ccache": (ccache, 2.5)}
        yield _against("torch extension, empty compiler cache", ours, others)


CASES: dict[str, Callable[[Cases], Iterator[Row]]] = {
    name: case for name, case in vars(Cases).items() if not name.startswith("_")
}


def _large_wheel(folder: Path, size: int) -> Path:
    """A wheel with one library, made of copies of a program so that it compresses as code does."""
    say("making a large wheel")
    wheel, info = folder / "large-1.0-cp312-cp312-linux_x86_64.whl", "large-1.0.dist-info"
    tag = "Tag: cp312-cp312-linux_x86_64"

    def library() -> Iterator[bytes]:
        while True:
            with Path(find_uv_bin()).open("rb") as program:
                while block := program.read(1 << 20):
                    if wheel.stat().st_size >= size:
                        return
                    yield block

    members = {
        "large/liblarge.so": library(),
        f"{info}/METADATA": [b"Metadata-Version: 2.1\nName: large\nVersion: 1.0\n"],
        f"{info}/WHEEL": [f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\n{tag}\n".encode()],
    }
    record = ""
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, blocks in members.items():
            digest = hashlib.sha256()
            with archive.open(name, "w") as member:
                for block in blocks:
                    digest.update(block)
                    member.write(block)
            text = base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")
            record += f"{name},sha256={text},{archive.getinfo(name).file_size}\n"
        archive.writestr(f"{info}/RECORD", f"{record}{info}/RECORD,,\n")
    return wheel
