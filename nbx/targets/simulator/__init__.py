"""A GPU simulator, which runs the loop IR and the launch plan that a real GPU gets, and checks them."""
