import numpy as np
import pytest

from boxcar import BoxcarError
from boxcar_build.engines.quantizing.checking import check_outputs
from boxcar_server.spec import Spec

ROWS = np.linspace(0, 640, 60, dtype=np.float32).reshape(1, 10, 6)


def test_rounding_and_another_order_pass_but_nonsense_is_refused():
    spec = Spec(precision="fp8")
    check_outputs(spec, {"rows": (ROWS[:, ::-1] * 1.05).astype(np.float16)}, {"rows": ROWS})
    for wrong, cause in ((ROWS * 0, "off by 100%"), (np.where(ROWS > 600, np.nan, ROWS), "not finite")):
        with pytest.raises(BoxcarError, match=f"cannot run fp8.*rows is {cause}"):
            check_outputs(spec, {"rows": wrong}, {"rows": ROWS})
