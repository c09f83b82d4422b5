"""Profiles of IREE's runtime, as `iree-profile export` writes them."""

from .reader import IreeReader

__all__ = ["IreeReader"]
