"""On a server's PYTHONPATH, this folder starts the guard in each of the server's processes."""
