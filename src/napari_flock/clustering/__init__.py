"""From rows of numbers to clusters."""
