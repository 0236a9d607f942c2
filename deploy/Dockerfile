# From the project's root:
#   docker build -f deploy/Dockerfile --target gpu -t boxcar:0.1.0 .
#   docker build -f deploy/Dockerfile --target cpu -t boxcar:0.1.0-cpu .

# CUDA 13.0, which is the newest that CuPy 13 was released for. CuPy 14 needs NumPy 2; Triton ships NumPy 1.
ARG TRITON_IMAGE=nvcr.io/nvidia/tritonserver:25.10-py3
# Not -bullseye or Alpine: Triton's wheel needs glibc 2.35.
ARG PYTHON_IMAGE=python:3.12.11-slim-bookworm

FROM ${PYTHON_IMAGE} AS wheel
COPY . /source
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheel /source


FROM ${PYTHON_IMAGE} AS cpu
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install --no-cache-dir "$(echo /wheel/*.whl)[server]" \
 && useradd --uid 1000 boxcar \
 && install -d -o 1000 -g 1000 /cache
ENV HOME=/tmp XDG_CACHE_HOME=/cache
USER 1000:1000
EXPOSE 8000 8001 8002
ENTRYPOINT ["boxcar"]
CMD ["serve", "/models", "--host=0.0.0.0"]


FROM ${TRITON_IMAGE} AS gpu
# A plan loads only in the very TensorRT that built it. So take the Python bindings alone, and let
# them drive the image's own libraries, which Triton's TensorRT backend uses too.
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    release="${TRT_VERSION%%+*}" \
 && pip install --no-cache-dir --ignore-installed "$(echo /wheel/*.whl)[server,cuda13]" \
 && pip uninstall --yes nvidia-pytriton \
 && pip install --no-cache-dir --no-deps "tensorrt-cu13-bindings==${release%.*}.*" \
 && printf 'from tensorrt_bindings import *\nfrom tensorrt_bindings import __version__\n' \
    > "$(python3 -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/tensorrt.py" \
 && python3 -c 'import numpy, tensorrt; assert numpy.__version__ < "2"; print(tensorrt.__version__)' \
 && install -d -o 1000 -g 1000 /cache
ENV HOME=/tmp XDG_CACHE_HOME=/cache CUDA_CACHE_PATH=/cache/cuda
USER 1000:1000
EXPOSE 8000 8001 8002
ENTRYPOINT ["boxcar"]
CMD ["serve", "/models", "--host=0.0.0.0"]
