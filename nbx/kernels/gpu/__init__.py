"""The GPU schedules. They take every fact about the hardware from its `Gpu` record."""
