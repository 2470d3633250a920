"""The model of an engine's build: what its CMake or setup.py compiles, and what that C++ says."""
