"""Further processes for a stream with many cameras. One interpreter keeps up with about thirty."""
