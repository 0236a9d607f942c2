"""What runs inside Triton. Only `boxcar_server.model`, which built repositories import, is public."""
