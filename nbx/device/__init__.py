"""Arrays that stay on a GPU, and their exchange with other libraries."""
