"""The tracing side of derivatives. The passes themselves are in `nbx.ops`."""
