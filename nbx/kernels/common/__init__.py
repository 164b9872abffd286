"""What the schedules for the CPU and for GPUs share."""
