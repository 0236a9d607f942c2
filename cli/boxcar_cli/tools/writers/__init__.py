"""Results to files. Each writer is a context manager, and leaves a valid file however its block ends."""
