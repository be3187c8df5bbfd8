"""What a person has said of a folder: labels, marks, predictions and their history."""
