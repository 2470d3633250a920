"""Build and verify inference engines for AMD GPUs.

The public Python API is `rocbuild.verify` and `rocbuild.errors`. Every other module is internal.
"""

__version__ = "0.2.0"
