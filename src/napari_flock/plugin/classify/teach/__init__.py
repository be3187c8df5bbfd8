"""Teaching in the viewer: from strokes and other examples to steps of the session."""
