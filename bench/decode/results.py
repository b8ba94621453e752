"""A run's measurements, as JSON, as a table and as a picture. Needs neither a GPU nor torch."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

STOCK = "transformers"
"""In place of a format: BF16, without Plumb."""


@dataclass
class Measurement:
    model: str
    format: str
    batch: int
    experts: str | None
    """transformers' implementation of them."""
    samples_ms: list[float] = field(default_factory=list)
    weight_bytes: int = 0
    peak_bytes: int = 0
    error: float | None = None
    noise: float | None = None
    kernels: dict[str, tuple[int, float]] = field(default_factory=dict)
    failure: str = ""

    @property
    def ms(self) -> float:
        return median(self.samples_ms)

    def __str__(self) -> str:
        name = f"{self.model}, batch {self.batch}, {self.format}{f' with {self.experts}' if self.experts else ''}"
        if self.failure:
            return f"{name}: FAILED: {self.failure}"
        return (
            f"{name}: {self.ms:.3f} ms, weights {self.weight_bytes / 1e9:.2f} GB, peak {self.peak_bytes / 1e9:.2f} GB"
        )


@dataclass
class Run:
    method: dict[str, Any]
    measurements: list[Measurement] = field(default_factory=list)

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)) + "\n")

    @staticmethod
    def load(path: Path) -> "Run":
        stored = json.loads(path.read_text())
        return Run(stored["method"], [Measurement(**one) for one in stored["measurements"]])

    def pairs(self) -> list[tuple[Measurement, Measurement]]:
        """Each of Plumb's, with the fastest of transformers' for that model and batch."""
        good = [one for one in self.measurements if not one.failure]
        slowest_first = sorted((one for one in good if one.format == STOCK), key=lambda one: -one.ms)
        best = {(one.model, one.batch): one for one in slowest_first}
        ours = [one for one in good if one.format != STOCK and (one.model, one.batch) in best]
        return [(one, best[one.model, one.batch]) for one in ours]

    def table(self) -> str:
        rows = [
            f"| {ours.model} | {ours.format} | {ours.batch} | {ours.ms:.2f} | {stock.ms:.2f} "
            f"| {stock.ms / ours.ms:.2f} | {ours.weight_bytes / 1e9:.1f} "
            f"| {ours.weight_bytes / stock.weight_bytes:.2f} |"
            for ours, stock in self.pairs()
        ]
        head = "| Model | Format | Batch | ms | transformers' ms | Speed | Weights, GB | Share of BF16's |"
        return "\n".join([head, "|---" * 8 + "|", *rows])

    def plot(self, path: Path) -> None:
        pairs = self.pairs()
        rows = {f"{ours.model}, {ours.format}": (ours, stock) for ours, stock in pairs}
        batches = sorted({ours.batch for ours, _ in pairs})
        figure = Figure(figsize=(8, 1.6 + 0.2 * len(pairs)), layout="constrained")
        speed, memory = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
        for number, batch in enumerate(batches):
            own, height = [pair for pair in pairs if pair[0].batch == batch], 0.8 / len(batches)
            places = [
                list(rows).index(f"{ours.model}, {ours.format}") - 0.4 + (number + 0.5) * height for ours, _ in own
            ]
            bars = speed.barh(places, [stock.ms / ours.ms for ours, stock in own], height, label=f"batch {batch}")
            speed.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
        shares = [ours.weight_bytes / stock.weight_bytes for ours, stock in rows.values()]
        labels = [f"{ours.weight_bytes / 1e9:.1f} GB" for ours, _ in rows.values()]
        memory.bar_label(memory.barh(range(len(rows)), shares, 0.5, color="grey"), labels, padding=2, fontsize=8)
        speed.set_yticks(range(len(rows)), rows)
        speed.invert_yaxis()
        for axes, label in ((speed, "Speed, as a multiple of transformers' in BF16"), (memory, "Weights, likewise")):
            axes.axvline(1, color="black", linewidth=0.8, zorder=0)
            axes.margins(x=0.2)
            axes.set_xlabel(label)
            axes.spines[["top", "right"]].set_visible(False)
        depth = f", with only {self.method['depth']} layers" if self.method["depth"] else ""
        figure.suptitle(f"Decoding on {self.method['device']}{depth}")
        figure.legend(loc="outside lower center", ncols=4, frameon=False)
        with rc_context({"svg.fonttype": "none"}):
            figure.savefig(path, dpi=130)
