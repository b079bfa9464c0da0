"""Brings tools to the pipeline: HTTP tools by their routes, and the others over a link."""
