"""What goes on beside the soak's good clients: clients that are killed, and floods."""

import itertools
import queue
import random
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np
import traffic
import tritonclient.grpc as triton
from soak_clients import ROUTES

from boxcar.contract import wire

OVERLOAD, FLOODERS = 5, 3
CALM_S, FLOOD_S = 6.0, 1.5


def kill_clients(target: traffic.Target, paths: Sequence[Path], routes: Sequence[str], done: Event) -> int:
    """Start one client after another, and kill each while it sends. Return how many there were."""
    context = traffic.process_context()
    for count, route in enumerate(itertools.cycle(routes)):
        if done.is_set():
            return count
        sending = context.Event()
        (victim := context.Process(target=_send_for_ever, args=(route, target, paths, sending))).start()
        if not sending.wait(120):
            raise RuntimeError(f"a client that sends by {route} did not start")
        time.sleep(random.uniform(0.05, 0.3))
        victim.kill()
        victim.join()
    raise AssertionError


def _send_for_ever(route: str, target: traffic.Target, paths: Sequence[Path], sending: Event) -> None:
    while True:
        try:
            sender = ROUTES[route](0, target, paths[:2])
            break
        except triton.InferenceServerException as error:
            if not traffic.is_busy(error):
                raise
    sending.set()
    while True:
        sender.send_good(1000)


def flood(target: traffic.Target, path: Path, frames_done: Any, began: float, done: Event) -> Counter[str]:
    """Now and then, offer this process's share of five times what the server has been answering."""
    client, batch = triton.InferenceServerClient(target.address), target.info.max_batch
    frames = np.stack([traffic.load(path, (64, 48))] * batch)
    inputs, outputs, rules = (
        [traffic.tensor(wire.IMAGES, frames)],
        traffic.outputs(),
        {"score": 0.05, "iou": 0.5},
    )
    parameters = {"score_threshold": rules["score"], "iou_threshold": rules["iou"]}
    own = traffic.answers(client.infer(target.name, inputs, outputs=outputs, parameters=parameters))[0]
    answers: queue.SimpleQueue[tuple[Any, Any]] = queue.SimpleQueue()
    verdicts: Counter[str] = Counter()
    for start in itertools.count(began + CALM_S, CALM_S + FLOOD_S):
        if done.wait(max(0, start - time.time())):
            break
        count = round(OVERLOAD * frames_done.value / (start - began) * FLOOD_S / batch / FLOODERS)
        for number in range(count):
            time.sleep(max(0, start + FLOOD_S * number / count - time.time()))
            client.async_infer(
                target.name,
                inputs,
                lambda result, error: answers.put((result, error)),
                outputs=outputs,
                parameters=parameters,
                client_timeout=120,
            )
        verdicts["flood seconds"] += time.time() - start
        verdicts["flood frames"] += count * batch
        for result, error in (answers.get() for _ in range(count)):
            if error is not None:
                verdicts[
                    "flood refused" if traffic.is_busy(error) else f"a flood's request failed: {error}"
                ] += 1
            elif traffic.judge(traffic.answers(result)[-1], own, **rules) == "wrong":
                verdicts["a flood's answer was wrong"] += 1
    return verdicts
