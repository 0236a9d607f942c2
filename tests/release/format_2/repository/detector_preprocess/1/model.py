from boxcar_server.model import TritonPythonModel  # noqa: F401
