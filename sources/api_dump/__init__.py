"""Logs of Vulkan calls: VK_LAYER_LUNARG_api_dump as text or JSON, and gfxreconstruct's JSON."""

from .reader import ApiDumpReader

__all__ = ["ApiDumpReader"]
