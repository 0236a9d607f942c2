"""What runs inside Triton, and two operators that need no Triton.

`boxcar_server.model`, which built repositories import, is the only other public name.
"""

from boxcar_server.operators import nms, roi_align

__all__ = ["nms", "roi_align"]
