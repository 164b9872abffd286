"""Programs that were written after the compiler had been tuned on those in `loop_programs`."""
