# From the project's root:
#   docker build -f deploy/Dockerfile --target gpu -t boxcar:0.2.0 .
#   docker build -f deploy/Dockerfile --target cpu -t boxcar:0.2.0-cpu .

# CUDA 13.0, which is the newest that CuPy 13 was released for. CuPy 14 needs NumPy 2; Triton ships NumPy 1.
ARG TRITON_IMAGE=nvcr.io/nvidia/tritonserver:25.10-py3
# Not -bullseye or Alpine: Triton's wheel needs glibc 2.35.
ARG PYTHON_IMAGE=python:3.12.11-slim-bookworm

FROM ${PYTHON_IMAGE} AS tools
COPY . /source
RUN pip install --no-cache-dir --constraint /source/.ci/constraints.txt --target /tools uv \
 && pip wheel --no-cache-dir --no-deps --wheel-dir /tools /source \
 && cp /source/.ci/constraints.txt /tools


FROM ${PYTHON_IMAGE} AS cpu
RUN --mount=from=tools,source=/tools,target=/tools \
    pip install --no-cache-dir --constraint /tools/constraints.txt "$(echo /tools/*.whl)[server]" \
 && useradd --uid 1000 boxcar \
 && install -d -o 1000 -g 1000 /cache
ENV HOME=/tmp XDG_CACHE_HOME=/cache
USER 1000:1000
EXPOSE 8000 8001 8002 8003
ENTRYPOINT ["boxcar"]
CMD ["serve", "/models", "--host=0.0.0.0", "--web-port=8003"]


FROM ${TRITON_IMAGE} AS gpu
# An environment of its own, out of reach of the image's packages and of its PYTHONPATH, which holds DALI's.
ENV VIRTUAL_ENV=/opt/boxcar PATH=/opt/boxcar/bin:$PATH PYTHONPATH=""
# The image has Triton, so its wheel is left out. A plan loads only in the very TensorRT that built it, so
# the Python bindings come alone, and drive the image's libraries, which Triton's TensorRT backend uses too.
RUN --mount=from=tools,source=/tools,target=/tools \
    /tools/bin/uv venv --no-cache --python /usr/bin/python3 "$VIRTUAL_ENV" \
 && echo nvidia-pytriton > "$VIRTUAL_ENV/excluded.txt" \
 && /tools/bin/uv pip install --no-cache --compile-bytecode \
    --constraints /tools/constraints.txt --excludes "$VIRTUAL_ENV/excluded.txt" \
    "$(echo /tools/*.whl)[server,cuda13]" "tensorrt-cu13-bindings==$(echo "$TRT_VERSION" | cut -d. -f1-3).*" \
 && printf 'from tensorrt_bindings import *\nfrom tensorrt_bindings import __version__\n' \
    > "$(python3 -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/tensorrt.py" \
 && python3 -c 'import numpy, tensorrt; assert numpy.__version__ < "2"' \
 && install -d -o 1000 -g 1000 /cache
ENV HOME=/tmp XDG_CACHE_HOME=/cache CUDA_CACHE_PATH=/cache/cuda
# `video` mounts the driver's library for the GPU's video decoders.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility,video
USER 1000:1000
EXPOSE 8000 8001 8002 8003
ENTRYPOINT ["boxcar"]
CMD ["serve", "/models", "--host=0.0.0.0", "--web-port=8003"]
