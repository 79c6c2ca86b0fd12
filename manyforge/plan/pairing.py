"""`nearest-cuda`: a toolkit is paired with the nearest CUDA that each torch was built for."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from manyforge.accelerators import accelerator_of
from manyforge.accelerators.cuda import Cuda
from manyforge.frameworks import torch_builds
from manyforge.model.cell import Cell
from manyforge.model.job import LeftOut
from manyforge.model.versions import numbers
from manyforge.settings.model import Stage

Built = tuple[Cell, Stage]


def paired(cell: Cell, settings: Stage) -> Built:
    """The cell gets torch's CUDA, and the one that it named becomes its toolkit."""
    if not (settings.nearest_cuda and cell.torch and isinstance(cell.accelerator, Cuda)):
        return cell, settings
    release = torch_builds.release(cell.torch, cell.platform.arch)
    extra = (b for b in settings.extra_torch_builds if torch_builds.is_one_of(cell.torch, b.torch))
    known = [*(release.cudas if release else ()), *(cuda for one in extra for cuda in one.cuda)]
    fitting = [cuda for cuda in known if cell.accelerator.can_use(accelerator_of(cuda))]
    toolkit = cell.accelerator.version
    nearest = min(fitting, key=lambda cuda: _distance(toolkit, cuda), default=toolkit)
    settings = settings.refined({"toolkit": settings.toolkit or toolkit})
    return replace(cell, accelerator=accelerator_of(nearest)), settings


def _distance(toolkit: str, cuda: str) -> tuple[bool, int]:
    """Any older build is nearer than a newer one, whose headers the toolkit may not take."""
    gap = numbers(toolkit)[1] - numbers(cuda)[1]
    return gap < 0, abs(gap)


def one_toolkit_each(cells: Iterable[Built]) -> tuple[list[Built], list[LeftOut]]:
    """Two toolkits that were paired with one build would give wheels of one name."""
    rivals: dict[Cell, list[Stage]] = defaultdict(list)
    for cell, settings in cells:
        rivals[cell].append(settings)
    kept, left_out = [], []
    for cell, (best, *others) in rivals.items():
        cuda = cell.accelerator.version
        if others:
            best, *others = sorted(rivals[cell], key=lambda s: _distance(s.toolkit or cuda, cuda))
        kept.append((cell, best))
        reason = f"toolkit {best.toolkit or cuda} is nearer to torch's build for CUDA {cuda}"
        for other in others:
            named = replace(cell, accelerator=accelerator_of(other.toolkit or cuda))
            left_out.append(LeftOut(stage=cell.stage, reason=reason, cell=named))
    return kept, left_out
