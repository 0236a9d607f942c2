"""What the commands use. Nothing is imported here, because some tools need the server extra."""
