"""Running on a real GPU, for both vendors: their drivers agree on nearly every call."""
