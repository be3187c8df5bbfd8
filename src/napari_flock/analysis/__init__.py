"""From labels to answers: objects, accuracy and change."""
