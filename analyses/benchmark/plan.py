"""How much work each measurement does, and what it gives back."""

from dataclasses import dataclass, field
from statistics import median
from typing import Any

STAGES = 6
HEAD = (32, 16)
BATCH = 512
LEARNING_RATE = 5e-3
SAMPLES = 64
SAMPLED_BACKGROUND = 1_000
PAIRED_BACKGROUND = 32
PEER_BATCHES = (32, 128, 512)
MANY_MEMBERS = 8
SYNTHETIC_COLUMNS = 50
TARGET = "target"
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
MEMORY_CAP = 4 * 10**9
STEPS = ("training", "gradient_shap", "deep_lift", "ablation")


@dataclass(frozen=True)
class Workload:
    """The work on one table. Wide networks cost more a row, and so get fewer."""

    table: str
    epochs: int
    explained_rows: int
    ablation_rows: int
    most_rows: int = 200_000


@dataclass(frozen=True)
class Plan:
    """The first workload is the one that the targets are set on."""

    workloads: tuple[Workload, ...]
    repeats: int
    effort: str
    scaled_training_rows: int
    scaled_explained_rows: int
    large_rows: int


FULL = Plan(
    workloads=(
        Workload("pol", epochs=30, explained_rows=2_000, ablation_rows=2_118),
        Workload("mercedes_benz", epochs=3, explained_rows=50, ablation_rows=150),
        Workload("synthetic", epochs=1, explained_rows=1_000, ablation_rows=2_000),
    ),
    repeats=5,
    effort="default",
    scaled_training_rows=20_000,
    scaled_explained_rows=500,
    large_rows=1_000_000,
)
SMOKE = Plan(
    workloads=(Workload("pol", epochs=1, explained_rows=20, ablation_rows=50, most_rows=1_000),),
    repeats=1,
    effort="quick",
    scaled_training_rows=200,
    scaled_explained_rows=5,
    large_rows=2_000,
)


@dataclass(frozen=True)
class Timing:
    """The seconds of each repeat, the process's peak bytes, and the quality that the work reached.

    `flop` counts the operations of the matrix products that the work needs.
    """

    repeats: tuple[float, ...]
    peak: int
    quality: float
    flop: float

    @property
    def seconds(self) -> float:
        return median(self.repeats)


@dataclass(frozen=True)
class Shape:
    """A table as it was split."""

    columns: int
    train: int
    validation: int
    test: int
    metric: str


@dataclass(frozen=True)
class Machine:
    """`rate` is the FLOP/s of a large float32 matrix product on `device`."""

    name: str
    device: str
    threads: int
    rate: float
    versions: dict[str, str]


@dataclass(frozen=True)
class ReportRun:
    """One `gandalf-explain report` from the start of its process. `results` is empty on failure."""

    seconds: float
    peak: int
    results: dict[str, Any]


@dataclass
class Findings:
    """`timings` is keyed by table, step and side: "ours", "peer" or "batched peer"."""

    plan: Plan
    machine: Machine
    shapes: dict[str, Shape] = field(default_factory=dict)
    timings: dict[tuple[str, str, str], Timing] = field(default_factory=dict)
    reports: dict[str, ReportRun] = field(default_factory=dict)
    large_report: ReportRun | None = None
    growth: dict[str, float] = field(default_factory=dict)
    extra_bytes: dict[tuple[str, int], int] = field(default_factory=dict)
    heavy_in_help: tuple[str, ...] = ()
    large_gpu_seconds: float | None = None
