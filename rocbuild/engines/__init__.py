"""What Python knows of each family of engines. A profile names its adapter."""
