"""The rules, one module for each family. A rule is a pure function that yields `Observation`s."""
