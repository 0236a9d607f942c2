"""The web front: a thin ASGI application over `AsyncClient`, and the processes that run it."""
