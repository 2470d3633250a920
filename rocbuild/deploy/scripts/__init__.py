"""Programs for the installed environment's Python, which has no rocbuild."""
