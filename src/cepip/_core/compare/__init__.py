"""How a state differs between conditions, with donors as the replicates."""
