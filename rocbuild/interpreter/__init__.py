"""Following Python source without running it.

Nothing of the source is imported or compiled. Its syntax tree is evaluated over plain values, and whatever
lies outside it (torch, files, the network) is a mock or unknown. An unknown condition is followed both
ways, so a `raise` gets out only if every way leads to it.
"""
