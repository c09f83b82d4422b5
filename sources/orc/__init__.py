"""LLVM ORC's calls between a JIT's controller and its executor, from debug output or from the wire."""
