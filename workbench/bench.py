"""The workbench as users get it. Each method checks its arguments, and hands the job to the package that does it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from workbench.check import tolerances
from workbench.check.engines import EngineChain, chain_of, engine_faults, engine_plan, plan_of
from workbench.check.on_device import stored_program
from workbench.check.verdict.verdict import Blockers, Verdict, rows_of
from workbench.compile.conversion.step import Step
from workbench.compile.conversion.support import support_table
from workbench.compile.loaded import Loaded
from workbench.compile.plan import Plan, as_plan, with_cache
from workbench.compile.program import Program
from workbench.compile.setup import Setup
from workbench.core.current import Current
from workbench.core.named_devices import DeviceInfo, any_device, info_of, program_for, trtexec_device, usual_error
from workbench.data.decoding import decoder_profiles, require_decoder
from workbench.data.generating_tokens import generate
from workbench.data.inputs import load_inputs
from workbench.data.metrics.measures import Metric
from workbench.data.ranges.shapes import ShapeSpec
from workbench.data.roles import Role, roles_of
from workbench.devices.cpu import Emulation
from workbench.devices.gpu import LocalGpu
from workbench.devices.trtexec.address import names_trtexec
from workbench.network.dtypes import Array
from workbench.network.layers.fill import fresh_noise
from workbench.support import progress
from workbench.support.calls import Calls, JobCall
from workbench.support.errors import BadInput, Unavailable
from workbench.support.files import PathLike
from workbench.support.notes import Note, require_no_error
from workbench.support.wording import counted
from workbench.targets.gpus import Gpu
from workbench.trt.client import DEFAULT_TIMEOUT_SECONDS, start_early
from workbench.trt.engine import Engine

# What only some jobs need is imported by those, so that a command starts sooner.
if TYPE_CHECKING:
    from concurrent.futures import Executor

    import onnx
    import pandas as pd

    from workbench.app.widget import Views
    from workbench.check.comparison.comparison import Comparison
    from workbench.check.comparison.drift import Drift
    from workbench.check.reduction.reduction import Reduced
    from workbench.check.repair import Repair
    from workbench.check.verdict.blockers import Blocker
    from workbench.compile.program import Program
    from workbench.compile.readback.lowerings import Lowerings
    from workbench.precision.lab import PrecisionLab
    from workbench.precision.quantize.statistics import Calibration
    from workbench.precision.search.tuned import Tuning
    from workbench.ship.shipment import Shipment
    from workbench.timing.profile import Profile
    from workbench.trt.plan.engine_plan import EnginePlan

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Method = Callable[Concatenate["Workbench", Arguments], Result]


@progress.bar()
def load(
    model: PathLike | bytes | onnx.ModelProto,
    inputs: PathLike | Mapping[str, Any] | None = None,
    *,
    shapes: ShapeSpec | None = None,
    min_shapes: ShapeSpec | None = None,
    opt_shapes: ShapeSpec | None = None,
    max_shapes: ShapeSpec | None = None,
    size_ranges: Mapping[str, tuple[Any, Any]] | None = None,
    target: str | None = None,
    dynamic_batch: int | None = None,
    profiles: Sequence[Mapping[str, ShapeSpec]] | None = None,
    state: Mapping[str, str] | None = None,
    roles: Mapping[str, str] | None = None,
) -> Workbench:
    """Open an ONNX model, with one sample of its inputs and the range of shapes that its engine must take.

    Args:
        model: A path, the bytes of a file, or an `onnx.ModelProto`. Load a model with external data by its path.
        inputs: One sample: a dict of arrays by input name, or a .npz, .npy or .pb file, or a folder of those. By
            default, seeded inputs are generated.
        shapes: The same as `opt_shapes`, which wins where both name a dimension. By default, the sample's.
        min_shapes: The least sizes, in elements, as "x:1x3x224x224", "batch=1,sequence=8" or {"batch": 1}. By default,
            the sample's.
        opt_shapes: The sizes that the engine is tuned for, spelled in the same ways. By default, the sample's.
        max_shapes: The greatest sizes, spelled in the same ways. By default, the sample's.
        size_ranges: For the name of an integer tensor that decides a size, its least and its greatest values. By
            default, an input is held to its sample, and a tensor between stages gets what the graph allows.
        target: "rtx", "classic", a release such as "tensorrt:10.3", or a platform such as "jetpack:6.0" or
            "triton:24.08". A GPU may follow, as in "rtx:sm86". By default, the TensorRT that is installed, until a job
            names a device.
        dynamic_batch: The greatest batch, in samples, for a model whose fixed batch should vary from 1. By default, it
            stays fixed.
        profiles: Several ranges in place of one, each a dict of `min_shapes`, `opt_shapes` and `max_shapes`. By
            default, there is one.
        state: For each input that is a cache or a recurrent state, the output that feeds it. By default, their names
            pair them.
        roles: For an input's name, what it holds: "tokens", "mask", "padding", "flags", "positions", "length", "types"
            or "data". By default, that is guessed from its name, type and rank.

    Returns:
        A `Workbench`. As the last line of a notebook's cell, it shows the app.

    Raises:
        WorkbenchError: The file, the inputs or the shapes can't be used.

    Example:
        >>> folder = sample_folder("digits")
        >>> wb.load(folder / "model.onnx", inputs=folder / "inputs.npz", max_shapes="batch=16")
        <workbench of 'model': 17 nodes>
    """
    loaded = Loaded.read(
        model,
        inputs,
        shapes=shapes,
        min_shapes=min_shapes,
        opt_shapes=opt_shapes,
        max_shapes=max_shapes,
        size_ranges=size_ranges,
        target=target,
        dynamic_batch=dynamic_batch,
        profiles=profiles,
        state=state,
        roles=roles,
    )
    return Workbench(Current(Setup(loaded)))


def read_profile(path: PathLike, layers: PathLike | None = None, *, bench: Workbench | None = None) -> Profile:
    """Read the times that trtexec measured on another machine.

    Args:
        path: A file of trtexec's --exportProfile.
        layers: A file of its --exportLayerInfo, which adds each step's types and formats. By default, none.
        bench: The workbench of the model, to join the steps to its nodes. By default, they are not joined.

    Returns:
        A `Profile`, whose `ms` is each step's average in milliseconds.

    Example:
        >>> _ = Path("profile.json").write_text('[{"count": 10}, {"name": "/classifier/Gemm", "averageMs": 0.02}]')
        >>> wb.read_profile("profile.json", bench=bench).table.ms.tolist()
        [0.02]
    """
    from workbench.timing.cpu import profile_of_file
    from workbench.timing.trtexec import read_trtexec

    if bench is None:
        return read_trtexec(path, layers)
    with bench._current.job():
        profile = profile_of_file(bench._loaded, path, layers)
        bench._calls.add(JobCall("wb.read_profile", (path,), {"layers": layers}, profile))
    return profile


def setup_of(bench: Workbench) -> Setup:
    """Return a workbench's current setup. This is the internal interface, which no release promises."""
    with bench._current.lock:
        bench._current.refresh()
        return bench._current.setup


def _job(method: Method[Arguments, Result]) -> Method[Arguments, Result]:
    """Have the method take turns with the app's thread, and work on a setup that still holds."""

    @wraps(method)
    def job(bench: Workbench, /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        with bench._current.job():
            return method(bench, *arguments, **options)

    return job


def _shown_job(method: Method[Arguments, Result]) -> Method[Arguments, Result]:
    """As `_job`, and the app and the report show the result."""

    @wraps(method)
    def job(bench: Workbench, /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        result = method(bench, *arguments, **options)
        bench._calls.add(JobCall(f"bench.{method.__name__}", arguments, options, result))
        return result

    return _job(job)


class Workbench:
    """A workbench holds one model, its inputs, and all that has been worked out about them. `wb.load` makes one.

    The usual order is `verdict`, `repair`, `compare`, `tune` and `ship`. Those work on the whole model, wherever the
    stepper stands. As the last line of a notebook's cell, a workbench shows the app. The examples of its methods go on
    from this one.

    Example:
        >>> from pathlib import Path
        >>> import workbench as wb
        >>> from workbench.samples import sample_folder
        >>> folder = sample_folder("digits")
        >>> bench = wb.load(folder / "model.onnx", inputs=folder / "inputs.npz")
    """

    def __init__(self, current: Current, *, is_apps: bool = False) -> None:
        """The app has a workbench of its own on the same `current`, and shows the results of its clicks by itself."""
        self._current = current
        self._is_apps = is_apps

    @property
    def inputs(self) -> dict[str, Array]:
        """The arrays that the model is run on."""
        return dict(self._loaded.inputs.arrays)

    @property
    def roles(self) -> dict[str, Role]:
        """What each input holds, such as "tokens" or "mask". That decides how it is made up, resized and padded."""
        return roles_of(self._loaded.model.ir.graph)

    @property
    def state(self) -> dict[str, str]:
        """For each input that is a cache or a recurrent state, the output that feeds it at the next step."""
        return dict(self._loaded.feedback)

    @property
    def notes(self) -> tuple[Note, ...]:
        """What was tidied or made up when the model and its inputs were loaded."""
        return self._loaded.notes

    @property
    def steps(self) -> list[Step]:
        """The steps taken so far: those of the main graph, and then those of a body that the stepper is in."""
        with self._current.lock:
            return self._current.stepper.steps

    @_job
    def verdict(self, *, quick: bool = False, device: str | None = None) -> Verdict:
        """Say whether the model converts, for which shapes, and what was checked.

        Args:
            quick: Whether to skip the build of the whole model, and only ask NVIDIA's parser. Defaults to False.
            device: "trtexec" or "ssh://user@host", which builds the model, runs it and has the last word. By default,
                the TensorRT on this machine builds it, and no engine is run.

        Returns:
            A `Verdict`.

        Example:
            >>> bench.verdict().converts
            True
        """
        if device is None:
            return self._current.checker.verdict(quick=quick)
        if quick:
            raise BadInput("A quick verdict builds nothing, so it has no use for a device.")
        with trtexec_device(self._current, device) as (judge, notes):
            found = self._current.checker.verdict_on(judge)
        verdict = replace(found, notes=(*notes, *found.notes))
        self._calls.add(JobCall("bench.verdict", (), {"device": device}, verdict))
        return verdict

    @_job
    def connect(self, device: str) -> DeviceInfo:
        """Ask a device for its release and its GPU, which become the target if none was given. No model is sent.

        Args:
            device: "ssh://user@host", or "trtexec" for this machine.

        Returns:
            A `DeviceInfo`.

        Example:
            >>> info = bench.connect("ssh://me@orin.local")
            >>> print(info.tensorrt, info.gpu)
        """
        with trtexec_device(self._current, device) as (judge, notes):
            return info_of(judge, notes)

    def support(self, *, quick: bool = False) -> pd.DataFrame:
        """Return a table of whether TensorRT takes each node.

        Args:
            quick: Whether to skip the build of the whole model, and only ask NVIDIA's parser. Defaults to False.

        Returns:
            A DataFrame with the columns `node`, `op`, `status`, `reason`, `fix` and `nvidia`, which is the word of
            NVIDIA's parser. For the DLA it also has `runs_on` and `why`.

        Example:
            >>> set(bench.support(quick=True).status)
            {'native'}
        """
        return support_table(rows_of(self.verdict(quick=quick)))

    def blockers(self, *, quick: bool = False) -> list[Blocker]:
        """Return the nodes that TensorRT can't take as they are, grouped by cause.

        Args:
            quick: Whether to skip the build of the whole model, and only ask NVIDIA's parser. Defaults to False.

        Returns:
            A list with a `Blocker` for each cause, which has its fix.

        Example:
            >>> broken = wb.load(sample_folder("broken") / "model.onnx")
            >>> [blocker.op for blocker in broken.blockers(quick=True)]
            ['DFT', 'ScatterND', 'BatchNormalization']
        """
        return Blockers(self.verdict(quick=quick))

    @_shown_job
    def compatibility(self) -> pd.DataFrame:
        """Judge the model for every release of TensorRT. Nothing is built.

        Returns:
            A DataFrame with a row for each release, and the columns `target`, `blockers`, `repairable`, `oldest`,
            `causes`, `platforms` and `checked`.

        Example:
            >>> bool(bench.compatibility().repairable.all())
            True
        """
        from workbench.check.verdict.compatibility import compatibility

        return self._current.remembered(compatibility, lambda: compatibility(self._current.setup)).copy()

    @_job
    def apply(self, rewrite: str, node: str | None = None) -> None:
        """Allow a rewrite that is only offered, or that was undone. The model is converted afresh.

        Args:
            rewrite: The rewrite's name, as a blocker's `rule` gives it.
            node: The name of the one node to allow it at. By default, it is allowed everywhere.

        Example:
            >>> bench.apply("fold-all")
        """
        self._current.choose(rewrite, node, wanted=True)

    @_job
    def undo(self, rewrite: str, node: str | None = None) -> None:
        """Leave a rewrite out. The model is converted afresh.

        Args:
            rewrite: The rewrite's name, as a change's `rule` gives it.
            node: The name of the one node to leave it out at. By default, it is left out everywhere.

        Example:
            >>> broken = wb.load(sample_folder("broken") / "model.onnx")
            >>> broken.undo("dft-as-matmul", "/spectrum/DFT")
            >>> broken.run_to("/spectrum/DFT").status
            'unsupported'
        """
        self._current.choose(rewrite, node, wanted=False)

    @_shown_job
    def repair(
        self,
        *,
        data: Any = None,
        force: bool = False,
        device: str | None = None,
        precision: Plan | str | None = None,
    ) -> Repair:
        """Apply every fix, and return plain ONNX that NVIDIA's parser builds, checked against onnxruntime.

        Args:
            data: Samples to calibrate on, as `precision_lab` takes them. What onnxruntime's quantizer wrote then
                becomes INT8 that TensorRT computes in. By default, that is imitated in floats.
            force: Whether to return a result that differs from the original, with a note that is an error. Defaults to
                False.
            device: "trtexec" or "ssh://user@host", which builds and runs the result. A way round its faults is looked
                for. By default, the TensorRT on this machine builds it.
            precision: A name or a `Plan` in which to look for the device's faults. It needs a `device`. By default, the
                model's own precision.

        Returns:
            A `Repair`. Its `save` writes the file.

        Raises:
            WorkbenchError: A blocker has no fix, or the result differs from the original.

        Example:
            >>> repair = wb.load(sample_folder("broken") / "model.onnx").repair()
            >>> repair.changes[0].rule
            'dft-as-matmul'
            >>> paths = repair.save("fixed.onnx")
        """
        from workbench.core.repairing import repair_here, repair_on_device

        _require_device_for(precision, device)
        if device is None:
            return repair_here(self._current, data, force=force)
        return repair_on_device(self._current, device, data, _plan(precision), force=force)

    @_job
    def reduce(
        self, *, random_weights: bool = False, device: str | None = None, precision: Plan | str | None = None
    ) -> Reduced:
        """Find the smallest part of the model that shows the same parse error, build error or mismatch.

        Args:
            random_weights: Whether to replace each weight of more than 16 elements, so that the part can be shared.
                Defaults to False.
            device: "trtexec" or "ssh://user@host". The part is then the one that the device gets wrong. By default, the
                TensorRT on this machine is asked.
            precision: A name or a `Plan` in which the device gets it wrong. It needs a `device`. By default, the
                model's own precision.

        Returns:
            A `Reduced` model, with its inputs.

        Raises:
            WorkbenchError: Nothing fails.

        Example:
            >>> wb.load(sample_folder("broken") / "model.onnx").reduce().nodes
            ['/spectrum/DFT']
        """
        from workbench.check.reduction.reduction import reduce_model

        _require_device_for(precision, device)
        if device is not None:
            return self._reduced_on(device, _plan(precision), random_weights=random_weights)
        conversion = self._current.setup.conversion
        return reduce_model(conversion, self.inputs, self._loaded.files, random_weights=random_weights)

    @_job
    def cut(
        self,
        *,
        inputs: str | Sequence[str] | None = None,
        outputs: str | Sequence[str] | None = None,
        before: str | Sequence[str] | None = None,
        samples: PathLike | Mapping[str, Any] | None = None,
    ) -> Workbench:
        """Return a workbench of the part between some tensors, with the same target and ranges.

        Args:
            inputs: The tensors to start at. A node's name stands for what it reads. By default, the model's inputs.
            outputs: The tensors to end at. A node's name stands for what it gives. By default, those of the model's
                outputs that depend on the inputs.
            before: Nodes to leave out, with all that follows them. What those need becomes outputs. By default, none.
            samples: Arrays for the new inputs by name, or an .npz file of them. By default, the model computes them
                from its own sample, or else they are generated.

        Returns:
            A new `Workbench`, whose `notes` say what was done. This one stays as it is.

        Raises:
            WorkbenchError: A name is unknown, or the part gives other values than the whole model does.

        Example:
            >>> bench.cut(outputs="/pool/MaxPool")
            <workbench of 'model': 11 nodes>
        """
        return self._edited("cut", inputs=inputs, outputs=outputs, before=before, samples=samples)

    @_job
    def with_preparation(
        self,
        *,
        input: str | None = None,
        divide: float | None = None,
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        normalize: str | None = None,
        color: str = "rgb",
        pixels: str = "rgb",
        layout: str = "hwc",
    ) -> Workbench:
        """Return a workbench of the model that takes uint8 pixels, and computes (pixels / divide - mean) / std itself.

        Args:
            input: The name of the input of floats to prepare. By default, the one that takes images.
            divide: What pixels of 0 to 255 are divided by. By default 255, unless no scale is given at all and the
                loaded sample shows a usual one.
            mean: One number, or one for each of the model's channels, after dividing. By default, 0.
            std: One number, or one for each of the model's channels, after dividing. By default, 1.
            normalize: "imagenet" or "half", for their mean and deviation. By default, neither.
            color: The order of the channels that the model was trained on, "rgb" or "bgr". Defaults to "rgb".
            pixels: The order of the channels in the new input. OpenCV reads "bgr". Defaults to "rgb".
            layout: The axes of the new input after the batch, "hwc" or "chw". Defaults to "hwc".

        Returns:
            A new `Workbench`, whose `notes` say what was done. This one stays as it is.

        Raises:
            WorkbenchError: No input takes images, or the new nodes give other values than NumPy does.

        Example:
            >>> bench.with_preparation(divide=255).inputs["image"].dtype
            dtype('uint8')
        """
        scaling = {"divide": divide, "mean": mean, "std": std, "normalize": normalize}
        return self._edited("with_preparation", input=input, **scaling, color=color, pixels=pixels, layout=layout)

    @_job
    def with_suppression(
        self,
        *,
        boxes: str | None = None,
        scores: str | None = None,
        objectness: bool | str | None = None,
        box_format: str | None = None,
        activation: str | None = None,
        background: int | None = None,
        score_threshold: float = 0.25,
        iou_threshold: float = 0.45,
        max_boxes: int = 100,
        across_classes: bool = False,
        plugin: bool | None = None,
    ) -> Workbench:
        """Return a workbench of the detector with non-maximum suppression behind its raw boxes and scores.

        Its outputs are `num_dets`, `det_boxes` as corners, `det_scores` and `det_classes`, padded with zeros.

        Args:
            boxes: The tensor of the boxes, which may hold their scores too. By default, the outputs' shapes tell.
            scores: The tensor of the scores, if that is another. By default, the outputs' shapes tell.
            objectness: Whether the first score of a box multiplies the others, or the name of a tensor that does. By
                default, the layout and the sample's values tell.
            box_format: "centre" for a centre and a size, or "corners". By default, the sample's values tell.
            activation: "sigmoid" or "softmax", if the scores are logits. By default, they are from 0 to 1.
            background: The number of a class that is no object, which a softmax needs. By default, none is.
            score_threshold: The least score of a detection, from 0 to 1. Defaults to 0.25.
            iou_threshold: The intersection over union, from 0 to 1, at which the lesser box goes. Defaults to 0.45.
            max_boxes: The most detections in one image. Defaults to 100.
            across_classes: Whether a box also suppresses those of other classes. Defaults to False.
            plugin: Whether EfficientNMS_TRT suppresses, or a loop of plain ONNX. By default, the plugin does wherever
                the target has it.

        Returns:
            A new `Workbench`, whose `notes` say how the outputs were read. This one stays as it is.

        Raises:
            WorkbenchError: It is unclear what the outputs hold, or the new nodes give other values than NumPy does.

        Example:
            >>> raw = wb.load(sample_folder("detector") / "model.onnx", inputs=sample_folder("detector") / "inputs.npz")
            >>> raw.with_suppression(score_threshold=0.5).run()["num_dets"].tolist()
            [[4]]
        """
        return self._edited(
            "with_suppression",
            boxes=boxes,
            scores=scores,
            objectness=objectness,
            box_format=box_format,
            activation=activation,
            background=background,
            score_threshold=score_threshold,
            iou_threshold=iou_threshold,
            max_boxes=max_boxes,
            across_classes=across_classes,
            plugin=plugin,
        )

    @_job
    def save(self, path: PathLike) -> list[Path]:
        """Write the model as it is loaded and edited, with no rewrite. No file that was loaded is replaced.

        Args:
            path: The ONNX file. Weights past 2 GB go to `path.data`, and a real sample to `name.inputs.npz`.

        Returns:
            The paths of the model, and of any sample.

        Example:
            >>> [path.name for path in bench.cut(outputs="/pool/MaxPool").save("front.onnx")]
            ['front.onnx', 'front.inputs.npz']
        """
        from workbench.editing.edited import save

        return save(self._loaded, path)

    @_job
    def step(self, *, into: bool = False) -> Step | None:
        """Convert the next node.

        Args:
            into: Whether to stop at the nodes inside an If, a Loop or a Scan too. Defaults to False.

        Returns:
            Its `Step`, or None at the end.

        Example:
            >>> bench.step().op
            'Conv'
        """
        return self._current.stepper.move(1, into=into)

    @_job
    def back(self, *, into: bool = False) -> Step | None:
        """Undo the last step.

        Args:
            into: Whether to stop at the nodes inside an If, a Loop or a Scan too. Defaults to False.

        Returns:
            The `Step` that is then last, or None at the start.

        Example:
            >>> first, second = bench.step(), bench.step()
            >>> bench.back().node == first.node
            True
        """
        return self._current.stepper.move(-1, into=into)

    @_job
    def run_to(self, node: str) -> Step:
        """Step forwards or back until a node is the last one converted.

        Args:
            node: The node's name. It may lie in the body of an If, a Loop or a Scan.

        Returns:
            Its `Step`.

        Example:
            >>> bench.run_to("/classifier/Gemm").status
            'native'
        """
        return self._current.stepper.go_to(node)

    @_job
    def next_failure(self, *, into: bool = False) -> Step | None:
        """Step on to the next node that TensorRT can't take as it is.

        Args:
            into: Whether to stop at the nodes inside an If, a Loop or a Scan too. Defaults to False.

        Returns:
            Its `Step`, or None if there is no more.

        Example:
            >>> wb.load(sample_folder("broken") / "model.onnx").next_failure().node
            '/spectrum/DFT'
        """
        while step := self._current.stepper.move(1, into=into):
            if step.status in ("rewritten", "unsupported", "invalid"):
                return step
        return None

    @_job
    def convert(self) -> list[Step]:
        """Step to the end, past any failure.

        Returns:
            A `Step` for each node of the main graph.

        Example:
            >>> len(bench.convert())
            17
        """
        self._current.stepper.place(len(self._current.setup.conversion.finish()))
        return self.steps

    @_job
    def run(
        self,
        inputs: PathLike | Mapping[str, Any] | None = None,
        *,
        precision: Plan | str | None = None,
        device: str = "cpu",
        tf32: bool = False,
    ) -> dict[str, Array]:
        """Run the converted network.

        Args:
            inputs: The inputs, in any form that `wb.load` takes. By default, the loaded ones.
            precision: A name such as "fp16" or "int8", or a `Plan`. By default, the model's own precision.
            device: "cpu" for the interpreter, "gpu" for an engine on this machine's GPU, "auto" for a GPU if there is
                one, "trtexec" for this machine's trtexec, or "ssh://user@host" for another's. Defaults to "cpu".
            tf32: Whether a GPU may round the inputs of FP32 products to TF32. Defaults to False.

        Returns:
            The outputs, as arrays by name.

        Example:
            >>> list(bench.run(precision="fp16"))
            ['logits']
        """
        arrays = self.inputs if inputs is None else load_inputs(self._loaded.model, inputs).arrays
        with any_device(self._current, device, tf32=tf32) as (chosen, _), fresh_noise():
            return chosen.run(program_for(self._current, chosen, _plan(precision), arrays), arrays)

    @_job
    def decoder_profiles(self, batch: int, length: int) -> list[dict[str, Any]]:
        """Propose the two ranges of shapes that a decoder needs: one to read a prompt, and one to add a token.

        Args:
            batch: The most texts at once.
            length: The greatest length of a text with its prompt, in tokens.

        Returns:
            A prefill and a decode profile, for the `profiles` of `wb.load`.

        Example:
            >>> model = sample_folder("decoder") / "model.onnx"
            >>> decoder = wb.load(model, profiles=wb.load(model).decoder_profiles(batch=4, length=128))
        """
        decoder = require_decoder(self._loaded.model.ir.graph, self._loaded.feedback)
        return decoder_profiles(decoder, self.inputs, batch, length)

    @_shown_job
    def generate(
        self, tokens: Any, count: int, *, mask: Any = None, precision: Plan | str | None = None, device: str = "cpu"
    ) -> Array:
        """Decode greedily through the converted network. Other inputs, such as an encoder's, are the loaded ones.

        Args:
            tokens: The prompts, as ids of the shape [batch, length].
            count: How many tokens to add. No token ends a text early.
            mask: An array like `tokens` that is zero at padding, which goes on the left. By default, there is no
                padding.
            precision: A name such as "fp16" or "int8", or a `Plan`. By default, the model's own precision.
            device: "cpu" for the interpreter, "gpu" for an engine on this machine's GPU, "auto" for a GPU if there is
                one, "trtexec" for this machine's trtexec, or "ssh://user@host" for another's. Defaults to "cpu".

        Returns:
            The new ids, as an array of the shape [batch, count].

        Example:
            >>> decoder = wb.load(sample_folder("decoder") / "model.onnx")
            >>> bytes(decoder.generate([list(b"a decoder reads")], 4)[0].tolist())
            b' the'
        """
        from workbench.core.many_steps import runner_in_range

        decoder = require_decoder(self._loaded.model.ir.graph, self._loaded.feedback)
        first = decoder.first_step(self.inputs, tokens, mask)
        with any_device(self._current, device) as (chosen, _), fresh_noise():
            run = runner_in_range(self._current.experiments, _plan(precision), chosen)
            return generate(decoder, run, first, count)

    @_shown_job
    def compare_steps(
        self,
        steps: int | Iterable[Any],
        *,
        precision: Plan | str | None = None,
        tolerance: float | None = None,
        every_node: bool = False,
        device: str = "cpu",
    ) -> Drift:
        """Compare a model that has state with onnxruntime over many steps, since an error may grow in the state.

        Args:
            steps: Their number, from the loaded inputs on, or an iterable of the new inputs of each.
            precision: A name such as "fp16", or a `Plan`, whose errors stand beside those of the model's own precision.
                By default, none.
            tolerance: The relative L2 error allowed, as a fraction. By default, that of `compare`.
            every_node: Whether to compare the nodes at every step, and not only at the first that fails or the last.
                Defaults to False.
            device: "cpu" for the interpreter, "gpu" for an engine on this machine's GPU, "auto" for a GPU if there is
                one, "trtexec" for this machine's trtexec, or "ssh://user@host" for another's. Defaults to "cpu".

        Returns:
            A `Drift`.

        Example:
            >>> wb.load(sample_folder("decoder") / "model.onnx").compare_steps(3).passed
            True
        """
        from workbench.core.many_steps import compare_steps

        with any_device(self._current, device) as (chosen, _):
            experiments = self._current.experiments
            return compare_steps(experiments, steps, _plan(precision), chosen, tolerance, every_node=every_node)

    @_shown_job
    def build(
        self,
        path: PathLike | None = None,
        *,
        detailed: bool = True,
        tf32: bool = True,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        force: bool = False,
    ) -> Engine | EngineChain:
        """Build a TensorRT engine of the converted network.

        Args:
            path: Where to write it. The stages of a model that must be cut go to `name.1.engine` and so on. By default,
                nothing is written.
            detailed: Whether the engine describes its steps. Defaults to True.
            tf32: Whether FP32 products may use tensor cores, as TensorRT has it. TensorRT-RTX ignores this. Defaults to
                True.
            timeout: How long the build may take, in seconds. Defaults to 1800.
            force: Whether to write a network that differs from the original, or can't run in its range. Defaults to
                False.

        Returns:
            An `Engine`, or for several stages an `EngineChain`.

        Raises:
            WorkbenchError: A blocker has no fix, TensorRT refuses the network, or it fails its check.

        Example:
            >>> engine = bench.build("digits.engine")
        """
        target = self._loaded.target
        warnings = []
        if target.name:
            text = f"An engine of TensorRT-RTX, which stands in for {target.title} here, does not load there."
            if path is not None:
                raise Unavailable(text, hint="Ship a folder, whose build.sh builds the engine on the device.")
            warnings.append(Note.warning("engine-of-stand-in", text))
        start_early(str(target))
        device = Emulation(by_parser=False, timeout=timeout)
        checker, reports = self._current.checker.first_that_builds(device, detailed=detailed, tf32=tf32)
        reports[-1].require_accepted()
        warnings += engine_faults(checker.setup, runs=path is not None)
        if path is not None:
            require_no_error(warnings, force=force)
        chain = chain_of(reports, [*warnings, *self._current.adopt(checker)])
        if path is not None:
            chain.save(path, self._loaded.files)
        return chain.engines[0] if len(chain.engines) == 1 and chain.engines[0] else chain

    @_shown_job
    def engine_plan(
        self, *, precision: Plan | str | None = None, parser: bool = False, gpu: str | Mapping[str, float] | None = None
    ) -> EnginePlan:
        """Return the engine's steps, the nodes fused into each, and the findings on what makes it slow.

        The findings are ranked by their predicted time, and a rewrite that may cure one is tried.

        Args:
            precision: A name such as "fp16" or "int8", or a `Plan`. By default, the model's own precision.
            parser: Whether NVIDIA's parser makes the network, in place of the workbench's importers. Defaults to False.
            gpu: The GPU to predict for, as `estimate` takes it. By default, one that suits the target.

        Returns:
            An `EnginePlan`.

        Example:
            >>> plan = bench.engine_plan(gpu="A100")
            >>> hints = [finding.hint for finding in plan.findings]
        """
        from workbench.precision.experiments import Experiments
        from workbench.timing.advice import advised

        current = self._current
        plan = _plan(precision)
        chosen = None if gpu is None else self._gpu(gpu)
        program = current.experiments.program(plan)
        if plan is None and not parser and len(self._loaded.profiles) == 1:  # That is the engine of `build`.
            steps = plan_of(current.checker.build(Emulation(by_parser=False), detailed=True), "the workbench")
        else:
            steps = current.remembered((engine_plan, plan, parser), lambda: engine_plan(program, by_parser=parser))

        def rewritten(rewrite: str) -> Program:
            return Experiments(current.setup.choose(rewrite)).program(plan)

        key = (advised, plan, parser, chosen)
        return current.remembered(key, lambda: advised(steps, program, chosen, rewritten, by_parser=parser))

    @_shown_job
    def profile(
        self, *, precision: Plan | str | None = None, device: str = "cpu", runs: int | None = None, tf32: bool = True
    ) -> Profile:
        """Measure where the time goes: on the CPU for each node, and on a GPU for each step of the engine.

        A device with trtexec times the engine as it ships, without TF32. The predicted times stand beside its own,
        which correct later predictions for it.

        Args:
            precision: A name such as "fp16", or a `Plan`. It needs a GPU. By default, the model's own precision.
            device: "cpu" for the interpreter, "gpu" for an engine on this machine's GPU, "auto" for a GPU if there is
                one, "trtexec" for this machine's trtexec, or "ssh://user@host" for another's. Defaults to "cpu".
            runs: How many runs to time after a warm-up. By default, 5 on the CPU and 100 on a GPU.
            tf32: Whether this machine's GPU may round the inputs of FP32 products to TF32. Defaults to True.

        Returns:
            A `Profile`, with times in milliseconds.

        Example:
            >>> slowest = bench.profile(runs=3).table.nlargest(3, "onnxruntime_ms")
        """
        from workbench.timing import cpu, gpu

        if runs is not None and runs < 1:
            raise BadInput(f"There must be at least 1 run, not {runs}.")
        if names_trtexec(device):
            return self._profile_on(device, _plan(precision), runs or gpu.DEFAULT_RUNS)
        with any_device(self._current, device, tf32=tf32) as (chosen, _):
            if isinstance(chosen, LocalGpu):
                program = self._current.experiments.program(_plan(precision))
                steps = gpu.profile_on_gpu(program, chosen, runs or gpu.DEFAULT_RUNS)
                return cpu.beside_onnxruntime(steps, program.original, self.inputs)
        if precision is not None:
            raise BadInput("A precision can be timed only on a GPU.", hint="Without one, ask for an estimate.")
        return cpu.profile_on_cpu(self._current.setup.program, self.inputs, runs or cpu.DEFAULT_RUNS)

    @_shown_job
    def estimate(self, gpu: str | Mapping[str, float], *, precision: Plan | str | None = None) -> Profile:
        """Predict the time of each engine step at the loaded shapes, and the memory at the largest. It needs no GPU.

        Args:
            gpu: A name such as "A100" or "Orin Nano 8GB", a device such as "ssh://user@host", or a dict of rates:
                `gb_per_s` in GB a second, `fp32`, `fp16`, `int8` and so on in 10^12 operations a second, and optionally
                `memory_gb`.
            precision: A name such as "int8", or a `Plan`. It needs no data. By default, the model's own precision.

        Returns:
            A `Profile`, with times in milliseconds and memory in bytes.

        Example:
            >>> list(bench.estimate("A100").latency)
            ['predicted', 'low', 'high']
        """
        from workbench.precision.sketch import sketched
        from workbench.timing.fitting import beside_memory
        from workbench.timing.memory import MemoryNeed, memory_in_range
        from workbench.timing.prediction import Work, engine_work, predict, require_precisions, sample_build

        current = self._current
        chosen = self._gpu(gpu)
        plan = _plan(precision)
        target = self._loaded.target
        if plan:
            named = (plan.default, *plan.ops.values(), *plan.scopes.values(), *plan.nodes.values())
            require_precisions(chosen, target, named)

        def built() -> tuple[Work, MemoryNeed]:
            program = sketched(current.setup, plan)
            report = sample_build(program)
            return engine_work(program, report), memory_in_range(report)

        work, need = current.remembered((MemoryNeed, plan), built)
        return beside_memory(predict(work, chosen), need, chosen, target)

    @_shown_job
    def compare(
        self,
        *,
        reference: PathLike | bytes | onnx.ModelProto | Workbench | Callable[..., Any] | None = None,
        precision: Tuning | Plan | str | None = None,
        tolerance: float | None = None,
        mask: str | None = None,
        device: str = "cpu",
        tf32: bool = False,
    ) -> Comparison:
        """Compare each node's values with onnxruntime's, to find where an error begins.

        Args:
            reference: What to compare with, on the loaded inputs: another ONNX model or a workbench of one, or a
                function that takes the inputs in order, such as a PyTorch module. Nodes are paired by their structure
                and values, and the result's `counterpart` names the pair of the first that diverges. By default, the
                model itself.
            precision: A name such as "fp16", or a `Plan`. On the CPU it is emulated, and each node's own error stands
                beside the accumulated one. A `Tuning` passes or fails by its own metric, data and budget. By default,
                the model's own precision.
            tolerance: The relative L2 error allowed at an output, as a fraction. By default, 0.001 in FP32, 0.01 in
                FP16, and 0.1 below that.
            mask: The name of an input that is zero at padding, which the errors then leave out. By default, none.
            device: "cpu" for the interpreter, "gpu" for an engine on this machine's GPU, "auto" for a GPU if there is
                one, "trtexec" for this machine's trtexec, or "ssh://user@host" for another's. Defaults to "cpu".
            tf32: Whether a GPU may round the inputs of FP32 products to TF32. Defaults to False.

        Returns:
            A `Comparison`.

        Example:
            >>> bench.compare(precision="fp16").verdict
            'passed'
        """
        from workbench.core.comparing import compare_program, compare_tuning, compare_with_reference

        with any_device(self._current, device, tf32=tf32) as (chosen, notes):
            if reference is not None:
                other = reference._loaded.model if isinstance(reference, Workbench) else reference
                return compare_with_reference(self._current, other, chosen, precision, tolerance, mask, notes)
            if not isinstance(precision, Plan | str | None):
                return compare_tuning(precision, chosen, is_plain=tolerance is None and not mask)
            if precision is not None and isinstance(chosen, Emulation):
                return self.precision_lab(mask=mask).compare(precision, tolerance=tolerance)
            return compare_program(self._current, chosen, _plan(precision), tolerance, mask, notes)

    @_job
    def precision_lab(
        self,
        data: Any = None,
        *,
        validation: Any = None,
        calibration: Calibration | PathLike | None = None,
        method: str = "mse",
        smooth: bool = True,
        metric: Metric | str | None = None,
        mask: str | None = None,
    ) -> PrecisionLab:
        """Return a lab, which keeps its data and its caches to try several precision plans on them.

        Args:
            data: The samples to calibrate and score on: a `wb.dataset`, arrays with the samples along their first axis,
                a .npz or .npy file, a folder of those, or an iterable of batches. By default, the loaded inputs.
            validation: The samples to score on, in the same forms. By default, some of `data` is held out.
            calibration: Saved statistics, or their path. By default, they are gathered from `data`.
            method: Where to clip an INT8 activation: "mse", "minmax", "percentile" or "entropy". Defaults to "mse".
            smooth: Whether to move the outliers of activations into the weights. Defaults to True.
            metric: "top1", "top5", "cosine", "perplexity", "next-token", "mask-iou", "detections", or a function of a
                batch's outputs and labels. By default, the relative L2 error of the worst output is measured.
            mask: The name of an input that is zero at padding, which the errors then leave out. By default, none.

        Returns:
            A `PrecisionLab`.

        Example:
            >>> lab = bench.precision_lab(folder / "calibration.npz")
            >>> lab.evaluate("fp16").error < 0.01
            True
        """
        from workbench.precision.experiment import LabOptions
        from workbench.precision.lab import PrecisionLab

        options = LabOptions(data, validation, calibration, method, smooth, metric, mask)
        return PrecisionLab(self._current.experiments.get(options), self._current.lock, self._calls)

    @_job
    def tune(
        self,
        precision: str | Sequence[str],
        *,
        budget: float = tolerances.BUDGET,
        gpu: str | Mapping[str, float] | None = None,
        base: Plan | None = None,
        low_cache: bool = False,
        executor: Executor | None = None,
        device: str | None = None,
        data: Any = None,
        validation: Any = None,
        calibration: Calibration | PathLike | None = None,
        method: str = "mse",
        smooth: bool = True,
        metric: Metric | str | None = None,
        mask: str | None = None,
    ) -> Tuning:
        """Find the plan with the most work in a low precision, or with the least time, whose loss is within a budget.

        Ctrl-C gives the best plan so far.

        Args:
            precision: "fp16", "bf16", "int8", "fp8" or "int4"; several to mix, as in ["int4", "int8", "fp16"]; or
                "fastest". FP16 is around what is quantized, unless "fp32" is among them.
            budget: The loss allowed, as a fraction: a relative L2 error, or how much of the metric. 0.01 is 1%, or one
                point of accuracy. Defaults to 0.01.
            gpu: The GPU to build engines and predict the time for, as `estimate` takes it. By default, a rough time is
                read from the graph, and "fastest" is for the device's GPU or one that suits the target.
            base: A plan for the kept nodes, and for all that it names. By default, the search chooses.
            low_cache: Whether the inputs and outputs that hold the model's state get the plan's low float type.
                Defaults to False.
            executor: A `concurrent.futures.Executor` that runs the trials. By default, this process does.
            device: "trtexec" or "ssh://user@host", which builds the plan and has the last word on its error. By
                default, the error is emulated on the CPU.
            data: The samples to calibrate and score on: a `wb.dataset`, arrays with the samples along their first axis,
                a .npz or .npy file, a folder of those, or an iterable of batches. By default, the loaded inputs.
            validation: The samples to score on, in the same forms. By default, some of `data` is held out.
            calibration: Saved statistics, or their path. By default, they are gathered from `data`.
            method: Where to clip an INT8 activation: "mse", "minmax", "percentile" or "entropy". Defaults to "mse".
            smooth: Whether to move the outliers of activations into the weights. Defaults to True.
            metric: "top1", "top5", "cosine", "perplexity", "next-token", "mask-iou", "detections", or a function of a
                batch's outputs and labels. By default, the relative L2 error of the worst output is measured.
            mask: The name of an input that is zero at padding, which the errors then leave out. By default, none.

        Returns:
            A `Tuning`. Its `met` says whether the budget holds, and its `save` writes the model.

        Example:
            >>> tuned = bench.tune("fp16", data=folder / "calibration.npz", budget=0.01)
            >>> tuned.met
            True
        """
        if device is not None:
            self.connect(device)
        if low_cache:
            base = with_cache(base, precision)
        lab = self.precision_lab(
            data, validation=validation, calibration=calibration, method=method, smooth=smooth, metric=metric, mask=mask
        )
        return lab.tune(precision, budget=budget, gpu=gpu, base=base, executor=executor, device=device)

    @_shown_job
    def ship(
        self,
        folder: PathLike,
        *,
        precision: Tuning | Plan | str | None = None,
        tolerance: float | None = None,
        weakly_typed: bool = False,
        gpu: str | Mapping[str, float] | None = None,
        budget: float | None = None,
        force: bool = False,
        data: Any = None,
        validation: Any = None,
        calibration: Calibration | PathLike | None = None,
        method: str = "mse",
        smooth: bool = True,
        metric: Metric | str | None = None,
        mask: str | None = None,
    ) -> Shipment:
        """Write the repaired model to a folder, with all that builds, checks and serves it on the target.

        `budget`, and the arguments from `data` on, are for a name or a plan. A tuning ships with its own.

        Args:
            folder: A new folder, or one that an earlier shipment wrote.
            precision: A name such as "fp16", a `Plan` or a `Tuning`. By default, the model's own precision, or FP16 for
                the DLA.
            tolerance: The relative L2 error that the device's check allows on the sample, as a fraction. By default,
                the budget if it is of that error, or else what is usual for the precision.
            weakly_typed: Whether TensorRT 10 builds with --fp16 and pinned nodes, in place of --stronglyTyped. Defaults
                to False.
            gpu: The GPU whose memory the engines must fit, as `estimate` takes it. Its predicted times ship too. By
                default, the target's largest GPU sets the memory.
            budget: The loss allowed on the data, as a fraction. By default, the tolerance, or 0.01 of a metric.
            force: Whether to write what fails its check, or can't fit the GPU's memory. Defaults to False.
            data: The samples to calibrate and score on: a `wb.dataset`, arrays with the samples along their first axis,
                a .npz or .npy file, a folder of those, or an iterable of batches. By default, the loaded inputs.
            validation: The samples to score on, in the same forms. By default, some of `data` is held out.
            calibration: Saved statistics, or their path. By default, they are gathered from `data`.
            method: Where to clip an INT8 activation: "mse", "minmax", "percentile" or "entropy". Defaults to "mse".
            smooth: Whether to move the outliers of activations into the weights. Defaults to True.
            metric: "top1", "top5", "cosine", "perplexity", "next-token", "mask-iou", "detections", or a function of a
                batch's outputs and labels. By default, the relative L2 error of the worst output is measured.
            mask: The name of an input that is zero at padding, which the errors then leave out. By default, none.

        Returns:
            A `Shipment`, which says what was checked here and what is left to the device.

        Raises:
            WorkbenchError: A blocker has no fix, or what would ship fails its check.

        Example:
            >>> shipment = bench.ship("out")
            >>> (shipment.folder / "build.sh").exists()
            True
        """
        from workbench.core.shipping import checked_orders
        from workbench.devices.trtexec.flags import is_weak
        from workbench.precision.experiment import LabOptions
        from workbench.ship.folder import earlier_manifest
        from workbench.ship.orders import Request
        from workbench.ship.shipment import ship

        tolerances.require_tolerance(tolerance)
        tolerances.require_tolerance(budget, "budget")
        chosen = self._gpu(gpu) if gpu else None
        if precision is None and self._loaded.target.dla:  # The DLA has no FP32.
            precision = "fp16"
        lab = LabOptions(data, validation, calibration, method, smooth, metric, mask).given
        request = Request(precision, lab, is_weak(self._loaded.target, weakly_typed), tolerance, chosen, budget)
        destination = Path(folder).expanduser()
        earlier_manifest(destination)  # Refuses a wrong folder before the slow work.
        return ship(checked_orders(self._current, request, force=force), destination, force=force)

    @_job
    def nvidia(self) -> Workbench:
        """Return a workbench of the network that NVIDIA's parser makes, to step through, run and compare.

        Raises:
            WorkbenchError: The parser refuses the model.

        Example:
            >>> bench.nvidia().compare().passed
            True
        """

        def by_parser() -> Workbench:
            setup = Setup(self._loaded, by_parser=True)
            _ = setup.conversion  # The parser's refusal is raised here, not at the first step.
            return Workbench(Current(setup))

        return self._current.remembered(Workbench, by_parser)

    @_job
    def lowerings(self, node: str) -> Lowerings:
        """Return the layers that the workbench and NVIDIA's parser make of a node, side by side.

        Args:
            node: The node's name.

        Returns:
            A `Lowerings`, which prints as two columns.

        Example:
            >>> both = bench.lowerings("/classifier/Gemm")
        """
        from workbench.compile.readback.lowerings import Lowerings

        index = self._loaded.index_of(node)
        return Lowerings(self._current.setup.conversion.step(index), setup_of(self.nvidia()).conversion.step(index))

    @_job
    def report(self, path: PathLike, *, measure: bool = True) -> None:
        """Write the app, with the results so far, as one HTML file that opens offline.

        Args:
            path: The file to write.
            measure: Whether to add accuracy, timing and the engine's steps, where there are none yet. Defaults to True.

        Example:
            >>> bench.report("digits.html", measure=False)
        """
        from workbench.app.report import write_report

        shown = self._views.session if "_views" in vars(self) else None
        write_report(Workbench(self._current, is_apps=True), self._current, path, shown, measure=measure)

    def view(self, name: str) -> object:
        """Return one part of the app, to display by itself. All of them share one selection.

        Args:
            name: "app", "model", "log", "verdict", "support", "releases", "graph", "steps", "accuracy", "timing",
                "engine", "precision", "ship" or "python".

        Returns:
            A widget.

        Example:
            >>> graph = bench.view("graph")
        """
        return self._views.get(name)

    def __repr__(self) -> str:
        model = self._loaded.model
        return f"<workbench of '{model.name}': {counted(len(model.ir.graph), 'node')}>"

    def _ipython_display_(self) -> None:
        self._views.get("app")._ipython_display_()

    @cached_property
    def _views(self) -> Views:
        from workbench.app.widget import Views

        return Views(Workbench(self._current, is_apps=True), self._current, self)

    @property
    def _loaded(self) -> Loaded:
        return self._current.setup.loaded

    @property
    def _calls(self) -> Calls:
        return Calls() if self._is_apps else self._current.calls

    def _edited(self, method: str, **options: Any) -> Workbench:
        from workbench.editing.edits import edited

        return Workbench(Current(edited(self._current.setup, method, **options)))

    def _profile_on(self, device: str, plan: Plan | None, runs: int) -> Profile:
        from workbench.timing.prediction import engine_work
        from workbench.timing.trtexec_device import profile_on_device
        from workbench.timing.trtexec_prediction import beside_prediction

        with trtexec_device(self._current, device) as (judge, notes):
            program = program_for(self._current, judge, plan)
            measured = profile_on_device(program, judge, runs)
            profile = beside_prediction(measured, program, judge, lambda: engine_work(program))
        return replace(profile, notes=(*notes, *profile.notes))

    def _gpu(self, wanted: str | Mapping[str, float]) -> Gpu:
        """Return the GPU to predict for. A device that is named as one sets the target, as in any other job."""
        from workbench.timing.trtexec_prediction import gpu_named

        if isinstance(wanted, str) and names_trtexec(wanted):
            self.connect(wanted)
        return gpu_named(wanted)

    def _reduced_on(self, device: str, plan: Plan | None, *, random_weights: bool) -> Reduced:
        from workbench.check.reduction.on_device import reduce_on_device

        with trtexec_device(self._current, device) as (judge, _):
            programs = [program_for(self._current, judge, plan)]
            if plan is None and programs[0].changes:  # A fault that a rewrite gets round is still worth a report.
                programs.append(stored_program(Setup(self._loaded)))
            limit = usual_error(self._current, judge, plan)
            return reduce_on_device(programs, judge, limit, self._loaded.files, random_weights=random_weights)


def _require_device_for(precision: Plan | str | None, device: str | None) -> None:
    if precision is not None and device is None:
        raise BadInput("A precision is for finding a device's faults, and no device is named.", hint="Or use `tune`.")


def _plan(precision: Plan | str | None) -> Plan | None:
    return None if precision is None else as_plan(precision)
