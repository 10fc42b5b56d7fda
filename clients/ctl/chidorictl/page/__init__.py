"""A run as one HTML page. Python gathers and words the facts; the scripts in `assets` lay them out."""
