"""Files and standard input to records, and scores to files."""
