"""One process of the front. It is given a listening socket, and its settings on standard input."""

import json
import logging
import os
import resource
import socket
import sys
import threading
import warnings

import uvicorn
from PIL import Image

from boxcar_build.serving.web.app import create_app
from boxcar_build.serving.web.connections import IDLE_S, Connection
from boxcar_build.serving.web.settings import Settings


def main() -> None:
    settings = Settings(**json.loads(sys.stdin.readline()))
    threading.Thread(target=_end_with_supervisor, daemon=True).start()
    # What a caller does wrong is told to the caller, and must not fill the operator's log.
    logging.basicConfig(level=logging.ERROR, format="web: %(message)s")
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", module=r"PIL\.")
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    config = uvicorn.Config(
        create_app(settings),
        loop="uvloop",
        http=Connection,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=IDLE_S,
    )
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])


def _end_with_supervisor() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    main()
