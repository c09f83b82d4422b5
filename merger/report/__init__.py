"""From the results of the other stages to the report."""
