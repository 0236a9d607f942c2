"""Running a model repository on the real tritonserver."""
