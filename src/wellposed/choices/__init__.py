"""Settings chosen from the data: noise, weight, scale, gain cap and rotation center."""
