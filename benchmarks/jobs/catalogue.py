"""Each job, as Python, the commands and the app ask for it. `DATA` stands for the model's data."""

from dataclasses import dataclass

DATA = "DATA"
GPU = "Orin NX 16GB"
NEW = ("e5-small", "dinov2", "bert-ner")
USUAL = ("minilm", "resnet50", *NEW)


@dataclass(frozen=True)
class Job:
    models: tuple[str, ...]
    python: str
    """Code that has the loaded `bench`."""
    command: tuple[str, ...] | None = None
    clicks: dict[str, dict[str, str]] | None = None
    """The app's actions with their fields. They follow the check that the app makes as it opens."""
    peer: str | None = None
    """A function in peers.py, or another job."""


def tuning(models, precision, budget, **more):
    options = {"precision": precision, "budget": budget, **more}
    flags = [word for name, value in options.items() for word in (f"--{name}", str(value))]
    form = {"gpu": "", "data": "", **options, "budget": str(budget)}
    return Job(
        models,
        f"bench.tune(**{options!r}).save('out.onnx')",
        ("tune", *flags, "-o", "out.onnx"),
        {"tune": form, "save_tuned": {"path": "out.onnx"}},
        None if "data" in more else "compare",
    )


JOBS = {
    "check": Job((*USUAL, "smollm2"), "bench.verdict()", ("check",), {}, "nvidia_build"),
    "check-stages": Job(("piper",), "bench.verdict()", ("check",), {}),
    "quick": Job(
        ("piper-rtx", "piper", "chain", "chain-x10"),
        "bench.verdict(quick=True)",
        ("check", "--quick"),
        peer="polygraphy_inspect",
    ),
    "compatibility": Job(
        (*USUAL, "piper"),
        "bench.verdict(quick=True); bench.compatibility()",
        ("check", "--quick", "--compatibility"),
        {"compatibility": {}},
        "quick",
    ),
    "compare": Job(
        ("minilm", "resnet50", "e5-small"), "bench.compare()", ("compare",), {"compare": {}}, "polygraphy_run"
    ),
    "repair": Job(
        ("piper", "e5-small", "smollm2"),
        "bench.repair().save('out.onnx')",
        ("repair", "-o", "out.onnx"),
        {"save_repair": {"path": "out.onnx"}},
    ),
    "reduce": Job(
        ("piper",), "bench.reduce().save('out.onnx')", ("reduce", "-o", "out.onnx"), peer="polygraphy_reduce"
    ),
    "convert": Job(
        ("e5-small-rtx",),
        "bench.build('out.engine')",
        ("convert", "-o", "out.engine"),
        {"save_engine": {"path": "out.engine"}},
        "nvidia_build",
    ),
    "run": Job(("e5-small", "dinov2"), "bench.run()", peer="onnxruntime_run"),
    "generate": Job(
        ("smollm2",),
        "bench.generate(bench.inputs['input_ids'], 32)",
        clicks={"generate": {"tokens": "1 2 3 4 5 6 7 8", "count": "32"}},
        peer="onnxruntime_generate",
    ),
    "profile": Job(("e5-small", "dinov2"), "bench.profile()", ("profile",), {"profile": {}}),
    "estimate": Job(
        ("e5-small", "dinov2"),
        f"bench.estimate({GPU!r}, precision='fp16')",
        ("profile", "--estimate", GPU, "--precision", "fp16"),
        {"estimate": {"gpu": GPU, "precision": "fp16"}},
        "nvidia_build",
    ),
    "report": Job(
        ("e5-small",),
        "bench.report('out.html')",
        ("report", "-o", "out.html"),
        {"save_report": {"path": "out.html"}},
    ),
    "tune-fp16": tuning((*USUAL, "smollm2"), "fp16", 0.01),
    "tune-int8": tuning(("e5-small", "e5-small-x10", "dinov2", "images", "images-x10"), "int8", 0.1, data=DATA),
    "tune-fastest": tuning(("e5-small",), "fastest", 0.05, data=DATA, gpu=GPU),
    "ship": Job(
        (*USUAL, "smollm2"),
        "bench.ship('out', precision='fp16')",
        ("ship", "--precision", "fp16", "-o", "out"),
        {"ship": {"folder": "out", "precision": "fp16", "data": "", "gpu": ""}},
        "nvidia_build",
    ),
    "ship-stages": Job(
        ("piper",),
        "bench.ship('out')",
        ("ship", "-o", "out"),
        {"ship": {"folder": "out", "precision": "", "data": "", "gpu": ""}},
    ),
}
