"""Chrome JSON traces, and PyTorch's (Kineto's) dialect of them."""

from .reader import ChromeReader

__all__ = ["ChromeReader"]
