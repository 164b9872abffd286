"""The CPU schedules. They take every fact about the hardware from its `Cpu` record."""
