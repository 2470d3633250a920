"""`rocbuild image`: an installed environment as a container image, with no daemon and no root."""
