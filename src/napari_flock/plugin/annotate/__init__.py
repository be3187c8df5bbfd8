"""The “Annotate folder” panel."""
