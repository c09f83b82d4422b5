"""The names of what the merge works out by itself, which is no source's."""

OVERVIEW_CATEGORY = "tracemerge.overview"
# A viewer holds a counter's last value for ever, so a 0 of this category is drawn where the readings stop.
# Nobody measured it: it is in no table, and counts as no event.
NO_READING_CATEGORY = "tracemerge.no_reading"

# The arguments that the members of a collective get.
COLLECTIVE, MEMBERS, LAST_RANK = "tracemerge_collective", "tracemerge_members", "tracemerge_last_rank"
WAIT, REST = "tracemerge_wait_ns", "tracemerge_rest_ns"
