"""One module for each section of the page. Each turns a `ViewContext` into a `View`."""
