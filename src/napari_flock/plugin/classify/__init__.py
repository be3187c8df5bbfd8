"""The dock widget "Classify pixels (DCPSO)"."""
