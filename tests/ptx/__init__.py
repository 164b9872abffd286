"""An interpreter for PTX, written from NVIDIA's PTX ISA manual.

It is a second opinion on what nbx emits, so only `target` may import nbx. A register is an array
over the threads of the whole grid, and an instruction runs for all those that have reached it.
"""
