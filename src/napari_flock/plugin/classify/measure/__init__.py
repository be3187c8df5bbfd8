"""The measuring stage: objects, accuracy and change."""
