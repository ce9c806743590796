"""One patient over time: dated visits, their lesions matched and measured, and the page."""
