"""Running a wheel's GPU code on the CPU."""
