"""Video that stays compressed: the client only demuxes it, and the server decodes it."""
