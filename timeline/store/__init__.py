"""Recordings on disk, and the recorder that readers write them with."""
