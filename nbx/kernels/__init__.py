"""Schedules, which turn a primitive and the work fused round it into loop IR for a machine."""
