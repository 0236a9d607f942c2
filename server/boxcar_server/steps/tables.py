"""A request's rows of the frame table, from its parameters and the sizes of its frames."""

import functools
import json
from collections.abc import Sequence

import numpy as np

from boxcar import InvalidInputError
from boxcar.contract.geometry import Canvas
from boxcar_server import ticket
from boxcar_server.arrays import Array
from boxcar_server.ops.table import table_for
from boxcar_server.published import model_info
from boxcar_server.rules import rules_for
from boxcar_server.spec import Output, Spec

_LONGEST_PARAMETERS = 64 << 10


class Tables:
    def __init__(self, spec: Spec) -> None:
        self._spec, self._info = spec, model_info(spec)
        self._whole_canvas = Canvas(spec.input.height, spec.input.width, "stretch")
        self._parsed = functools.lru_cache(maxsize=256)(self._parse)

    def rules(self, parameters: str, drop_in: Output | None) -> Array:
        """`parameters` is the JSON text that Triton makes of them."""
        if len(parameters) > _LONGEST_PARAMETERS:
            raise InvalidInputError(f"the request's parameters are longer than {_LONGEST_PARAMETERS} bytes")
        return self._parsed(parameters, drop_in)

    def for_frames(self, sizes_hw: Sequence[tuple[int, int]], rules: Array, drop_in: Output | None) -> Array:
        """A drop-in's frames are the network's input already, so they fill the canvas."""
        return table_for(sizes_hw, rules, self._whole_canvas if drop_in else self._info.canvas)

    def for_tickets(self, tickets: Array, parameters: str) -> Array:
        place, sizes_hw = int(tickets[0, ticket.DROP_IN]), tickets[:, ticket.SIZE]
        if not 0 <= place <= len(self._spec.outputs):
            raise InvalidInputError(f"{ticket.NAME} did not come from this detector's first step")
        drop_in = self._spec.outputs[place - 1] if place else None
        rules = self.rules(parameters, drop_in)
        if sizes_hw.min() < 1:
            return np.zeros((len(tickets), len(rules)), np.int32)
        return self.for_frames([(height, width) for height, width in sizes_hw.tolist()], rules, drop_in)

    def _parse(self, text: str, drop_in: Output | None) -> Array:
        try:
            parameters = json.loads(text)
        except json.JSONDecodeError as error:
            raise InvalidInputError(f"the request's parameters cannot be read: {error}") from error
        return rules_for(parameters, self._info, drop_in=drop_in, normalized=self._spec.normalized_outputs)
