"""An engine can build, run and still be wrong. So each one runs real photos beside onnxruntime first."""
