"""What classes are made of: the rule from features to labels, edits, names, and the choice of count."""
