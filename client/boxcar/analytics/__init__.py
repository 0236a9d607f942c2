"""What needs time or a whole picture: tiles, tracks, lines and zones."""
