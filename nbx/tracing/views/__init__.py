"""Layouts over storage, which give tracers NumPy's views and writes."""
