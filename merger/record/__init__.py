"""Runs a program and leaves a folder that merges. What is exported here is for writing a `--with` tool."""

from .tool import Poller, Run, Setup

__all__ = ["Poller", "Run", "Setup"]
