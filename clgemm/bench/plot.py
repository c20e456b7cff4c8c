"""A bar chart of a benchmark."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from clgemm.bench.compare import OURS, PEERS, Comparison
from clgemm.core.checks import choice_faults
from clgemm.core.errors import Error, ValidationError, refuse

MAX_BARS = 200
_COLOURS = dict(zip((OURS, *PEERS), ("#0b6fb8", "#9aa3ab", "#e39b2d"), strict=True))


def require_plot(path: Path, shapes: int) -> None:
    """Refuse now what would otherwise fail after the whole benchmark has run."""
    if not find_spec("matplotlib"):
        raise Error("a plot needs matplotlib: pip install matplotlib")
    refuse(choice_faults("plot suffix", path.suffix.lower(), (".png", ".svg", ".pdf", ".jpg")))
    if not path.parent.is_dir():
        raise ValidationError(f"plot={str(path)!r} is in a folder that does not exist")
    if shapes > MAX_BARS:
        raise ValidationError(f"a plot holds up to {MAX_BARS} shapes, not {shapes}")


def save_plot(path: Path, comparisons: Sequence[Comparison], title: str) -> None:
    from matplotlib.figure import Figure

    names = [name for name in _COLOURS if any(name in row.seconds for row in comparisons)]
    figure = Figure(figsize=(9, 1.5 + 0.2 * len(comparisons) * len(names)), layout="constrained")
    axes = figure.subplots()
    height = 0.8 / len(names)
    for slot, name in enumerate(names):
        ran = {at: row.gflops(name) for at, row in enumerate(comparisons) if name in row.seconds}
        places = [at - 0.4 + (slot + 0.5) * height for at in ran]
        bars = axes.barh(places, list(ran.values()), height, label=name, color=_COLOURS[name])
        axes.bar_label(bars, fmt="%.4g", padding=2, fontsize=7)
    labels = [f"{row.shape.name[:40]}  {row.shape}" for row in comparisons]
    axes.set_yticks(range(len(labels)), labels, parse_math=False)
    axes.invert_yaxis()
    axes.set_xlabel("GFLOPS")
    axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(title, parse_math=False)
    figure.legend(loc="outside lower center", ncols=len(names), frameon=False)
    try:
        figure.savefig(path, dpi=130)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from error
