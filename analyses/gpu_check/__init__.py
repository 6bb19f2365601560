"""The GPU against the CPU and against Captum, on a made-up table: `make gpu-check`."""
