"""What rocbuild's Python knows of each family of engines, behind the protocol in `adapters.py`."""
