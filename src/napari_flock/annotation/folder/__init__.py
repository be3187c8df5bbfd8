"""A folder's files: finding them, recognising their content, and matching paths to them."""
