"""Files, videos and cameras, read as streams of frames."""
