"""Vectors as portable LLVM IR."""
