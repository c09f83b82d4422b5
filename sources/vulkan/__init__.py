"""Traces of the Vulkan layer vulkan-shader-profiler."""

from .reader import VulkanReader

__all__ = ["VulkanReader"]
