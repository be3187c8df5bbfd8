"""What goes with label files: tables, overlays and receipts."""
