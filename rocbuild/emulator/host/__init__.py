"""The host's side of emulation: a torch for the CPU, and what makes it pass for a ROCm one."""
