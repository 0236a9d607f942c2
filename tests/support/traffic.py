"""Every kind of caller at once, each asking about one photo again and again."""

import contextlib
import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from boxcar import Client
from boxcar.contract.pictures import pixels_of
from support import stock
from support.commands import tool
from support.operating import is_ready


class Best(NamedTuple):
    """An answer's best detection. A stock client is told no label."""

    label: str | None
    class_id: int
    numbers: tuple[float, ...]
    """The box, and the score in hundredths."""

    @classmethod
    def of(cls, found):
        return cls(found.labels[0], found.class_ids[0], (*found.boxes_xyxy[0], 100 * found.scores[0]))

    def matches(self, other):
        same_name = self.label in (None, other.label) and self.class_id == other.class_id
        return same_name and np.allclose(self.numbers, other.numbers, atol=2)


@contextlib.contextmanager
def traffic(server, photo, camera_url):
    """Yield the answers so far, by caller, and a function that waits for more or raises a failure."""
    pixels, done = pixels_of(photo), threading.Event()

    def curl():
        command = [tool("curl"), "-sS", "--noproxy", "*", "-F", f"file=@{photo}", f"{server.web_url}/detect"]
        record = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        assert "error" not in record, record
        best = record["detections"][0]
        return Best(best["label"], best["class_id"], (*best["box_xyxy"], 100 * best["score"]))

    def tritonclient():
        assert is_ready(server)
        outputs = {name: array[0] for name, array in stock.frames(triton, pixels).result().items()}
        numbers = (*outputs["detection_boxes"][0], 100 * outputs["detection_scores"][0])
        return Best(None, outputs["detection_classes"][0], numbers)

    def repeat(name):
        while not done.wait(0.1):
            answers[name].append(callers[name]())

    def follow_camera():
        with client.stream(camera_url) as stream:
            for result in stream:
                answers["camera"].append(result)
                if done.is_set():
                    return
        raise AssertionError("the camera's stream ended")

    callers = {
        "curl": curl,
        "tritonclient": tritonclient,
        "Client, pixels": lambda: Best.of(client.detect(pixels)),
        "Client, file": lambda: Best.of(client.detect(photo)),
    }
    answers = {name: [] for name in (*callers, "camera")}
    with (
        stock.stock_client(server) as triton,
        Client(server.grpc_url) as client,
        ThreadPoolExecutor(5) as pool,
    ):
        running = [pool.submit(follow_camera), *(pool.submit(repeat, name) for name in callers)]

        def hear_from_all():
            """Return once each caller has made a whole further request."""
            counts = {name: len(each) for name, each in answers.items()}
            while not all(len(answers[name]) > count + 1 for name, count in counts.items()):
                for ended in filter(lambda each: each.done(), running):
                    ended.result()
                done.wait(0.02)

        try:
            yield answers, hear_from_all
        finally:
            done.set()
        for each in running:
            each.result()
