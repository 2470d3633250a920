"""Reading and writing wheels, and finding the engine in an environment."""
