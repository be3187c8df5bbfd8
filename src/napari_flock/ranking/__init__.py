"""From rows of features and a person's marks to scores."""
