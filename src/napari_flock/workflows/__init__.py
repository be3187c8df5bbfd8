"""Files in, files out: batches and cohorts, crops and their return."""
