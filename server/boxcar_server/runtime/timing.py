"""How long each stage takes."""

import functools
import statistics
import time
from collections.abc import Callable, Sequence

from boxcar_server.arrays import cupy
from boxcar_server.runtime.graphs import capture
from boxcar_server.stages.stage import Stage, Tensors

_ROUNDS, _REPLAYS = 7, 10


def graph_seconds(enqueue: Callable[[], Tensors]) -> tuple[float, Tensors]:
    """The GPU's median time for a function's work, replayed as a graph on the current stream."""
    cuda = cupy().cuda
    graph, outputs = capture(enqueue)
    stream, start, end = cuda.get_current_stream(), cuda.Event(), cuda.Event()
    rounds = []
    for _ in range(_ROUNDS):
        start.record()
        for _ in range(_REPLAYS):
            graph.launch(stream)
        end.record()
        end.synchronize()
        rounds.append(cuda.get_elapsed_time(start, end) / 1000 / _REPLAYS)
    return statistics.median(rounds), outputs


def host_seconds(run: Callable[[], Tensors]) -> tuple[float, Tensors]:
    start = time.perf_counter()
    outputs = run()
    return time.perf_counter() - start, outputs


def time_stages(stages: Sequence[Stage], inputs: Tensors, *, gpu: bool) -> dict[str, float]:
    """Each stage runs on what the stages before it really gave."""
    tensors, seconds = dict(inputs), {}
    for stage in stages:
        timer = graph_seconds if gpu else host_seconds
        seconds[stage.name], added = timer(functools.partial(stage.run, tensors))
        tensors.update(added)
    return seconds
