"""The messages of a job's log: which lines have a time of their own, what it means, and who wrote them."""
