"""From verified wheels to a running server."""
