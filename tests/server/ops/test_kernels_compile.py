import pytest

from boxcar_server.ops import cuda
from support import lacking


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
@pytest.mark.parametrize("module", sorted(path.stem for path in cuda.FOLDER.glob("*.cu")))
def test_nvrtc_compiles(module, architecture):
    try:
        from cuda.bindings import nvrtc
    except ImportError:
        lacking("KERNELS", "needs NVRTC: uv run --group kernels pytest")
    _, program = nvrtc.nvrtcCreateProgram(cuda.source(module).encode(), b"kernel.cu", 0, [], [])
    options = [option.encode() for option in (*cuda.OPTIONS, f"--gpu-architecture={architecture}")]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    assert nvrtc.nvrtcGetCUBINSize(program)[1] > 0
