"""A model as it lies in a folder or on the Hub: its config, and the shapes of its tensors."""
