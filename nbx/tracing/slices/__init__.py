"""Arrays whose length is known only at run time: a fixed capacity, and a live length within it."""
