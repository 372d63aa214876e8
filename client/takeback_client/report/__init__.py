"""The review page: one self-contained HTML file about a plan. `gather` reads what it shows, and `page` draws it."""
