"""Loop IR as LLVM IR, for every target, and the compiling of that for this process."""
