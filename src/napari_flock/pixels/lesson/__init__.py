"""What a person's examples taught a model, and how a classifier is learned from described pixels."""
