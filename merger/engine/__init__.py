"""From claimed files to one ordered timeline. `run` names the stages, and each has a module here."""
