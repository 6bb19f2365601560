"""What is measured, at which sizes, and what comes back. Importing this loads no PyTorch."""

from dataclasses import dataclass, field
from pathlib import Path

TOTAL_SECONDS = 450
REPORT_AIM, GRADIENT_SHAP_AIM = 10, 5
SAMPLES = 64


@dataclass(frozen=True)
class Setup:
    """`folder` keeps the models between processes. The defaults are the shape of `pol`."""

    folder: Path
    rehearsal: bool = False
    rows: int = 10_082
    columns: int = 26
    epochs: int = 10
    members: int = 7
    stages: int = 6
    explained: int = 2_000
    shapley_rows: int = 250
    background: int = 32
    many_rows: int = 1_000_000
    captum_batches: tuple[int, ...] = (32, 128, 512, 2_000)

    @classmethod
    def rehearsing(cls, folder: Path) -> "Setup":
        return cls(folder, True, 2_000, 3, 2, 4, 2, 8, 4, 2, 16, (4,))


@dataclass(frozen=True)
class Comparison:
    """One step on both devices. `gap` is the results' L1 distance as a share of the CPU's."""

    cpu_seconds: float
    gpu_seconds: float
    gap: float
    allowed: float
    on_host: str

    @property
    def agrees(self) -> bool:
        return self.gap <= self.allowed


@dataclass(frozen=True)
class Race:
    """A method on the GPU, and Captum's at the number of rows a batch that suits it best."""

    seconds: float
    captum_seconds: float
    batch: int


@dataclass(frozen=True)
class ReportRun:
    steps: dict[str, float]
    devices: dict[str, list[str]]
    importance: list[float]

    @property
    def seconds(self) -> float:
        return sum(self.steps.values())


@dataclass(frozen=True)
class Failure:
    cause: str


@dataclass(frozen=True)
class Task:
    """`target` is "module:function", which gets the `Setup` and then `arguments`."""

    name: str
    target: str
    seconds: float
    arguments: tuple[object, ...] = ()


@dataclass
class Findings:
    """Each task's result or `Failure`, and the warnings that it gave."""

    setup: Setup
    results: dict[str, object] = field(default_factory=dict)
    warnings: dict[str, list[str]] = field(default_factory=dict)

    def failures(self) -> dict[str, str]:
        found = {}
        for name, result in self.results.items():
            if isinstance(result, Failure):
                found[name] = result.cause
            elif isinstance(result, Comparison) and not result.agrees:
                found[name] = "The GPU's result is too far from the CPU's."
        return found


MACHINE, TESTS = "The machine", "The gpu tests"
FIRST_REPORT, SECOND_REPORT = "The default report", "The same report again in that process"
CPU_REPORT = "The default report on the CPU"
MANY_ROWS = {
    "GradientSHAP of many rows, default model": "all",
    "GradientSHAP of many rows, one network as in the paper": "gates",
}
COMPARED = (
    *("Training GANDALF", "Prediction", "Shapley values", "GradientSHAP", "DeepLIFT", "NDCG"),
    *("Removal curves", "Effects", "Bootstrap", "Training XGBoost", "XGBoost's prediction"),
    "TreeSHAP",
)
RACED = {"GradientSHAP against Captum": "GradientSHAP", "DeepLIFT against Captum": "DeepLIFT"}


def tasks() -> list[Task]:
    """What matters most comes first, in case the time runs out."""
    module = "analyses.gpu_check.measure"
    return [
        Task(MACHINE, f"{module}:machine", 120),
        Task(FIRST_REPORT, f"{module}:report", 90, ("cuda",)),
        Task(SECOND_REPORT, f"{module}:report", 45, ("cuda",)),
        Task(TESTS, f"{module}:tests", 160),
        *(Task(name, f"{module}:compare", 60, (name,)) for name in COMPARED),
        *(Task(name, f"{module}:many_rows", 60, (kind,)) for name, kind in MANY_ROWS.items()),
        *(Task(name, f"{module}:race", 45, (step,)) for name, step in RACED.items()),
        Task(CPU_REPORT, f"{module}:report", 150, ("cpu",)),
    ]
