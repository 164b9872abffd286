"""The two IRs, the array graph and the loop IR, with index algebra and scalar functions."""
