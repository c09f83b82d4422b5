"""The debug output of LLVM ORC's SimpleRemoteEPC: calls between a JIT's controller and its executor."""
