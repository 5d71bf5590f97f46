"""Arrays in, arrays out: the statistics, with no field names and no I/O."""
