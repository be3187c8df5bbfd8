"""A classification while a person corrects it. Nothing heavy is imported here until a result exists."""
