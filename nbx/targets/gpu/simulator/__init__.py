"""A GPU simulator, which runs and checks the loop IR and the launch plan that a real GPU gets."""
