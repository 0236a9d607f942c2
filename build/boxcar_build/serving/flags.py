"""The tritonserver flags that follow from the detectors in a repository."""

from collections.abc import Iterable, Sequence

from boxcar import InvalidInputError
from boxcar_build.engines.hardware import serving_gpus
from boxcar_build.repository.step_configs import THREAD_AN_INSTANCE, cuda_pool_bytes
from boxcar_build.tritonserver import Triton
from boxcar_server.spec import Spec

MIB = 1 << 20

_OURS = {
    "--grpc-address": "--host",
    "--http-address": "--host",
    "--metrics-address": "--host",
    "--grpc-port": "--grpc-port",
    "--http-port": "--http-port",
    "--metrics-port": "--metrics-port",
    "--exit-timeout-secs": "--drain-seconds",
}
_OURS_WHEN_WATCHING = (
    "--model-control-mode",
    "--load-model",
    "--strict-readiness",
    "--exit-on-error",
    "--model-repository",
    "--model-store",
    "--allow-sagemaker",
    "--allow-vertex-ai",
)
"""The last two open ports with a load call of their own."""


def check_extra_flags(triton: Triton, flags: Iterable[str], *, watch: bool = False) -> None:
    """Refuse those that would move or switch off what the server is watched and guarded through."""
    for name in (flag.partition("=")[0] for flag in flags):
        if name in _OURS:
            raise InvalidInputError(f"{name} cannot be passed to Triton; use {_OURS[name]}, before the --")
        if name in ("--allow-grpc", "--allow-http", "--allow-metrics"):
            raise InvalidInputError(f"{name} cannot be passed to Triton: clients and health checks need it")
        if watch and name in _OURS_WHEN_WATCHING:
            raise InvalidInputError(f"{name} cannot be passed to Triton with --watch, which loads the models")
        if name == "--help":
            raise InvalidInputError(f"to list Triton's flags, run: {triton.binary} --help")


def tuning_flags(triton: Triton, specs: Sequence[Spec], *, alone: bool, client_shm: bool) -> list[str]:
    """`alone` says that the repository holds nothing but these detectors. A user's flags override these."""
    flags = []
    if client_shm:
        flags.append("--allow-client-shm=true")
    if specs:
        largest = max(max(spec.limits.max_bytes * 4 // 3, spec.limits.max_pixels * 3) for spec in specs)
        flags.append(f"--http-max-input-size={largest + MIB}")
    if any(spec.backend == "tensorrt_plan" for spec in specs):
        flags.append(THREAD_AN_INSTANCE)
    pools = pool_sizes(specs)
    flags += [f"--cuda-memory-pool-byte-size={gpu}:{size}" for gpu, size in pools.items()]
    if pools or alone:
        # What overflows the CUDA pool goes to pinned memory if there is any, and the Python backend
        # never copies a GPU output into pinned memory: the next step would read stale bytes.
        flags.append("--pinned-memory-pool-byte-size=0")
    if alone:
        flags.append("--disable-auto-complete-config")  # it starts every Python model twice
        if all(spec.device == "cpu" for spec in specs):
            flags.append("--allow-gpu-metrics=false")
        else:
            flags.append("--rate-limit=execution_count")  # Triton reads instances' priorities only with this
    return [flag for flag in flags if flag.partition("=")[0] in triton.flags]


def watching_flags(triton: Triton) -> list[str]:
    """They suit any detector, since later ones are not known yet. A user's flags override these."""
    return [
        "--model-control-mode=explicit",
        "--strict-readiness=false",  # or a model that is loading, or has failed to, turns health red
        "--pinned-memory-pool-byte-size=0",
        "--model-load-thread-count=32",  # a process that dies as it loads can keep one for good
        *[THREAD_AN_INSTANCE] * ("tensorrt" in triton.backends),
    ]


def pool_sizes(specs: Iterable[Spec]) -> dict[int, int]:
    """By GPU: room for all that can wait between steps, on top of Triton's default.

    The engines keep three quarters of the GPU. Tensors past the pool cross through host memory, slowly.
    """
    pools: dict[int, int] = {}
    for spec in (spec for spec in specs if spec.device == "gpu"):
        for index, gpu in zip(spec.serving.gpus, serving_gpus(spec), strict=True):
            pools[index] = min(
                pools.get(index, 64 * MIB) + cuda_pool_bytes(spec), (gpu.memory_gib << 30) // 4
            )
    return pools
