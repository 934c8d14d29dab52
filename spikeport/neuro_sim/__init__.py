"""The event-driven engine, its results and its streams."""
