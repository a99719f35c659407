"""The report: one self-contained HTML page, and a Markdown summary for a CI job's page."""
