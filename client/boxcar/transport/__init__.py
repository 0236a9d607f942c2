"""How frames reach a server: scheduling, retries, replicas, links and shared memory."""
