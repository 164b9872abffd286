"""What all GPUs share, and a package for each vendor and for the simulator."""
