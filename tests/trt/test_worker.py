import signal
import sys
import threading

import pytest

import workbench as wb
from tests.oracles import floats, needs_tensorrt, one_node
from workbench.bench import setup_of
from workbench.samples import sample_folder
from workbench.support import progress
from workbench.support.errors import Cancelled, EngineError, WorkerKilled
from workbench.targets.target import Target
from workbench.trt.client import WorkerTimedOut, worker_for

pytestmark = needs_tensorrt


def relu():
    return wb.load(one_node("Relu", {"x": floats(2, 3)}), target="rtx")


def signalling(number):
    """Signals the worker once its job has been handed over."""
    return progress.listening(
        lambda activity, *_: activity == "Building the engine" and worker_for(Target()).process.send_signal(number)
    )


def test_a_crash_gives_a_diagnostic_and_the_next_build_works():
    with pytest.raises(EngineError, match=r"crashed \(Segmentation fault\)"), signalling(signal.SIGSEGV):
        relu().build()
    assert relu().build().serialized


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
@pytest.mark.parametrize(("job", "sample"), [("build", "digits"), ("verdict", "digits"), ("verdict", "broken")])
def test_a_killed_worker_ends_the_job_and_no_node_is_blamed(job, sample):
    bench, killed = wb.load(sample_folder(sample) / "model.onnx", target="rtx"), set()
    bench.verdict(quick=True)
    if sample == "broken":
        _ = setup_of(bench).program

    def kill(activity, *_):
        if activity.startswith("Building"):
            killed.add(process := worker_for(Target()).process)
            process.kill()

    with pytest.raises(WorkerKilled, match="SIGKILL") as caught, progress.listening(kill):
        getattr(bench, job)()
    assert len(killed) == 1
    assert caught.value.diagnostic.location is None
    assert sample == "broken" or bench.verdict().built


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGSTOP")
def test_a_hang_is_stopped(request):
    request.addfinalizer(worker_for(Target()).stop)  # If the signal came late, the next test would wait for ever.
    with pytest.raises(WorkerTimedOut, match=r"no answer in 0\.5 s"), signalling(signal.SIGSTOP):
        relu().build(timeout=0.5)
    assert relu().build().serialized


def test_cancelling_ends_the_process():
    processes = []

    def cancel(activity, done, total):
        if activity == "Building the engine":
            processes.append(worker_for(Target()).process)
            raise Cancelled("Stopped.")

    with pytest.raises(Cancelled), progress.listening(cancel):
        relu().build()
    assert processes[0].poll() is not None
    assert relu().build().serialized


def test_the_worker_is_reused_and_serves_threads():
    relu().build()
    process, engines = worker_for(Target()).process, []
    threads = [threading.Thread(target=lambda: engines.append(relu().build())) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(engines) == 3
    assert worker_for(Target()).process is process


def test_the_worker_ends_when_its_parent_is_gone():
    relu().build()
    process = worker_for(Target()).process
    process.stdin.close()  # As the system does when the parent dies.
    assert process.wait(60) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
@pytest.mark.parametrize("writer", ["parent", "worker"])
def test_a_full_disk_is_not_blamed_on_a_node(writer):
    import resource

    bench = wb.load(sample_folder("transformer") / "model.onnx", target="rtx")
    relu().build()  # Starts the worker, which would otherwise inherit the limit.
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.prlimit(worker_for(Target()).process.pid * (writer == "worker"), resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(wb.WorkbenchError, match="Can't write a temporary file") as caught:
            bench.build()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.diagnostic.location is None
    assert bench.build().serialized


class KillsTheWorker:
    def __reduce__(self):
        process = worker_for(Target()).process
        process.kill()
        process.wait()
        return int, ()


def test_a_worker_that_dies_before_its_job_is_not_taken_for_a_full_disk():
    with pytest.raises(WorkerKilled, match="killed from outside"):
        worker_for(Target()).call("library.can_build", KillsTheWorker(), activity="Asking")
    assert relu().build().serialized
