"""From claimed files to recordings on disk, with every clock named and rising."""
