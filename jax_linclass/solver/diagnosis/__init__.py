"""Why columns with no penalty may have no proof: they are redundant, or they separate."""
