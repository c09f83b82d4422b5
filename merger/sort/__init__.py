"""From laid-out sources to one stream of events in time order."""
