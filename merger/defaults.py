"""The defaults that `--help` shows. They are apart from their users, which are slow to import."""

MEMORY = "160MB"
CACHE_SIZE = "10GB"
SAMPLING_SECONDS = 0.5
