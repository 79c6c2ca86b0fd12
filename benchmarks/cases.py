"""What is measured, and the figure that each case must reach."""

import base64
import hashlib
import shutil
import statistics
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from uv import find_uv_bin

from benchmarks.contenders import ALL_PYTHONS, CACHES, PYTHONS, Bench, Project
from benchmarks.measuring import MEGABYTE, Measure, measure, say
from benchmarks.scale import SIZES, run_at, run_with
from benchmarks.slices import Machines

ONE_PYTHON = ("3.12",)
_ON_ARM = ("3.10", "3.11", "3.12")
_TORCHES = ("2.5.1", "2.6.0")
_TURNS = 3  # of a short case


@dataclass(frozen=True)
class Row:
    case: str
    ours: str
    others: str
    result: str
    target: str
    met: bool


def _against(case: str, ours: float, others: Mapping[str, float], goal: float) -> Row:
    """We must be `goal` times as fast as the fastest of `others`."""
    ratio = min(others.values()) / ours
    listed = "; ".join(f"{name} {seconds:.1f} s" for name, seconds in others.items())
    return Row(case, f"{ours:.1f} s", listed, f"{ratio:.2f}x", f"{goal:g}x", ratio >= goal)


def _at_most(case: str, ours: float, other: str, theirs: float, limit: float) -> Row:
    ratio = ours / theirs
    results = (f"{other} {theirs:.1f} s", f"{ratio:.2f}x as long", f"at most {limit:g}x")
    return Row(case, f"{ours:.1f} s", *results, ratio <= limit)


def _within(case: str, seconds: float, limit: float) -> Row:
    return Row(case, f"{seconds:.2f} s", "", "", f"under {limit:g} s", seconds < limit)


def _memory(size: int) -> Row:
    used = size / MEGABYTE
    return Row("The client's memory in it", f"{used:.0f} MB", "", "", "under 200 MB", used < 200)


def _means(first: Callable[[], Measure], second: Callable[[], Measure]) -> tuple[float, float]:
    """Each twice, in an order by which a machine that drifts favours neither."""
    times = [turn().seconds for turn in (first, second, second, first)]
    return statistics.mean(times[::3]), statistics.mean(times[1:3])


def _median(first: Measure, again: Callable[[], Measure]) -> float:
    """Call this after the peer's build, so that ours lie on both sides of it."""
    return statistics.median([first.seconds, *(again().seconds for _ in range(_TURNS - 1))])


def _after_each(
    change: Callable[[int], None], project: Project, peer_turns: int = _TURNS
) -> tuple[float, dict[str, float]]:
    """Our median time and the peers', with warm caches. `change` gets the number of the turn."""
    ours, theirs = [], []
    for turn in range(_TURNS):
        change(turn)
        ours.append(project.run().seconds)
        if turn < peer_turns:
            theirs.append(project.run_peers())
    peers = {name: statistics.median(times[name] for times in theirs) for name in theirs[0]}
    return statistics.median(ours), peers


class Cases:
    """Each public method is a case. A time that two cases need is measured once."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench

    @cached_property
    def _plain(self) -> Project:
        return Project(self._bench, "plain", PYTHONS)

    @cached_property
    def _plain_cold(self) -> Measure:
        return self._plain.run_cold()

    @cached_property
    def _plain_peers(self) -> dict[str, float]:
        return self._plain.run_peers()

    @cached_property
    def _serial(self) -> Project:
        return Project(self._bench, "serial", ONE_PYTHON)

    @cached_property
    def _serial_cold(self) -> float:
        self._serial.commit()
        return self._serial.run_cold().seconds

    @cached_property
    def _torch(self) -> Project:
        return Project(self._bench, "torch", PYTHONS)

    @cached_property
    def _torch_cold(self) -> Measure:
        self._torch.commit()
        return self._torch.run_cold()

    @cached_property
    def _torch_peers(self) -> dict[str, float]:
        return self._torch.run_peers()

    def plain(self) -> Iterator[Row]:
        runs, alone, ideal = [], [], []
        for turn in range(_TURNS):
            alone.append(self._plain.run_compilers())
            runs.append(self._plain.run_cold() if turn else self._plain_cold)
            ideal.append(self._plain.run_ideal())
        ours = statistics.median(run.seconds for run in runs)
        against = "the compilers alone", statistics.median(alone), 1.15
        yield _at_most("Plain CUDA, four Pythons, cold", ours, *against)
        yield _against("The same", ours, self._plain_peers, 1)
        yield _memory(max(run.memory for run in runs))
        yield _at_most(
            "Plain CUDA by a tool that costs nothing", statistics.median(ideal), *against
        )

    def unchanged(self) -> Iterator[Row]:
        _ = self._plain_cold
        yield _within("Nothing changed", self._plain.run(expect="cached").seconds, 3)

    def edit(self) -> Iterator[Row]:
        _ = self._plain_cold, self._plain_peers
        edit = partial(self._plain.append, "bench_plain/__init__.py")
        times = _after_each(lambda turn: edit(f"EDITED = {turn}"), self._plain)
        yield _against("One Python file edited, warm caches", *times, 1.5)

    def five(self) -> Iterator[Row]:
        project = Project(self._bench, "plain", ALL_PYTHONS)
        one, five = _means(lambda: project.run_cold(ONE_PYTHON), project.run_cold)
        yield _at_most("Plain CUDA, five Pythons", five, "one Python", one, 1.5)

    def serial(self) -> Iterator[Row]:
        case = "Six files compiled one at a time, one Python"
        yield _against(case, self._serial_cold, self._serial.run_peers(), 1.7)

    def commit(self) -> Iterator[Row]:
        _ = self._serial_cold
        self._serial.append("README.md", "New")
        self._serial.commit()
        seconds = self._serial.run().seconds
        compiles = self._serial.jobs[0]["compiles"]
        count = compiles["compiled"] + compiles["passed_through"]
        case = "A commit to the README, under `-lineinfo`"
        yield Row(case, f"{seconds:.1f} s", "", f"{count} compiled", "none", not count)

    def arm(self) -> Iterator[Row]:
        cells = (("--platform", arch, "--cuda", "13.0") for arch in ("x86_64", "aarch64"))
        own, arm = (Project(self._bench, "plain", _ON_ARM, "cross = true", cell) for cell in cells)
        native, cross = _means(own.run_cold, arm.run_cold)
        yield _at_most("Plain CUDA for Arm, three Pythons, cold", cross, "x86_64", native, 1.5)

    def retag(self) -> Iterator[Row]:
        bench, tags = self._bench, ["--python-tag", "py3", "--abi-tag", "none"]
        wheel = _large_wheel(bench.folder, 119 * MEGABYTE)
        ours = bench.manyforge("retag", wheel, *tags, "--output", "retagged")
        peer = measure(
            [bench.peer_python, "-m", "wheel", "tags", *tags, wheel], folder=bench.folder
        )
        case = f"Retag of a {wheel.stat().st_size / MEGABYTE:.0f} MB wheel"
        yield _against(case, ours.seconds, {"`wheel tags`": peer.seconds}, 5)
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
            tenth, whole = (run_at(self._bench, scale, enlarge) for scale in (size // 10, size))
            longer, larger = whole.seconds / tenth.seconds, whole.memory / tenth.memory
            yield Row(
                case,
                f"{whole.seconds:.1f} s, {whole.memory / MEGABYTE:.0f} MB",
                f"a tenth: {tenth.seconds:.1f} s, {tenth.memory / MEGABYTE:.0f} MB",
                f"{longer:.1f}x as long, {larger:.1f}x the memory",
                "at most 10x",
                max(longer, larger) <= 10,
            )

    def environments(self) -> Iterator[Row]:
        _ = self._torch  # for the downloads
        times = [
            run_with(self._bench, line) for line in ("torch = '2.5.1'",) * 2 + ("cuda = '12.4'",)
        ]
        yield _within("Making and removing four torch environments", times[1] - times[2], 10)

    def torch(self) -> Iterator[Row]:
        first, peers = self._torch_cold, self._torch_peers
        ours = _median(first, self._torch.run_cold)
        yield _against("torch extension, four Pythons, cold", ours, peers, 5)
        yield _memory(first.memory)

    def lean(self) -> Iterator[Row]:
        settings = f"packages = {list(CACHES)}\nlean-headers = true"
        ours = Project(self._bench, "torch", PYTHONS, settings).run_cold().seconds
        yield _against("The same with `lean-headers`", ours, self._torch_peers, 4.5)

    def binding(self) -> Iterator[Row]:
        project = Project(self._bench, "binding", PYTHONS, faster_cache="sccache")
        case = "The binding in the `.cu` file, three architectures, four Pythons"
        first, peers = project.run_cold(), project.run_peers()
        yield _against(case, _median(first, project.run_cold), peers, 3.5)

    def version(self) -> Iterator[Row]:
        project, _ = self._torch, (self._torch_cold, self._torch_peers)

        def raise_version(old: int) -> None:
            project.replace("setup.py", f'"{old}")', f'"{old + 1}")')
            project.commit()

        case = "A new commit changes a version macro"
        yield _against(case, *_after_each(raise_version, project, peer_turns=1), 2)
        count = sum(job["compiles"]["compiled"] for job in project.jobs)
        yield Row("Its compiles, for four Pythons", str(count), "", "", "1", count == 1)

    def torches(self) -> Iterator[Row]:
        changes = (partial(_with_plain_kernels, torch) for torch in _TORCHES)
        first, second = (
            Project(self._bench, "torch", PYTHONS, variant="torches", change=change)
            for change in changes
        )
        run = partial(first.run_cold, torches=_TORCHES)
        before, cold, warm = run(), first.run_peers(), second.run_peers()
        ours = _median(before, run)
        peers = {name: cold[name] + warm[name] for name in cold}
        yield _against("Two torch versions, half the kernel files without torch", ours, peers, 6)

    def slices(self) -> Iterator[Row]:
        machines, against = Machines(self._bench), "a whole build"
        whole = machines.run("--cache-read-only")
        slices = [machines.run("--slice", f"{number}/4") for number in range(1, 5)]
        assembly = machines.run()
        longest = max(cost.seconds for cost in slices) + assembly.seconds
        yield _at_most(
            "The slowest of 4 slices, and the assembly", longest, against, whole.seconds, 0.35
        )
        spent = sum(cost.processor_seconds for cost in (*slices, assembly))
        case = "Processor time of all slices and the assembly"
        yield _at_most(case, spent, against, whole.processor_seconds, 1.2)
        machines.empty_shared_cache()
        both = machines.run(lost_after=whole.seconds / 2).seconds + machines.run().seconds
        yield _at_most("Killed half way, and run again", both, against, whole.seconds, 1.15)


CASES: dict[str, Callable[[Cases], Iterator[Row]]] = {
    name: case for name, case in vars(Cases).items() if not name.startswith("_")
}


def _with_plain_kernels(torch: str, project: Project) -> None:
    project.replace("pyproject.toml", "2.5.1", torch)
    sources = Path(__file__).parent / "projects/plain/src"
    shutil.copytree(sources, project.folder / "csrc", dirs_exist_ok=True)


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
