"""An engine that links HIP and hipBLAS itself, and loads its libraries through ctypes."""
