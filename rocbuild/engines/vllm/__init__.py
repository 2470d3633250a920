"""vLLM and its forks: the flags of the server, its start-up, and whether a model will run on it."""
