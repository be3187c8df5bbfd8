"""What both panels are built from: the worker, controls and dialogs."""
