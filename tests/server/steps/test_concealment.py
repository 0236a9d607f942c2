"""The report that PyNvVideoCodec prints reaches the thread that caused it, and other output passes."""

import subprocess
import sys

PROGRAM = """
import ctypes
from concurrent.futures import ThreadPoolExecutor
from boxcar_server.steps.cameras import concealment

def decode(number):
    if number % 3 == 0:
        ctypes.CDLL(None).printf(b"Decode Error occurred for picture %d\\n", number)
    return concealment.was_reported()

concealment.listen()
with ThreadPoolExecutor(8) as threads:
    assert list(threads.map(decode, range(3000))) == [True, False, False] * 1000
ctypes.CDLL(None).printf(b"something %s\\n", b"else")
"""


def test_a_report_belongs_to_its_thread():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "something else\n", "")
