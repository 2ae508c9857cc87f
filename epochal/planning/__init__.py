"""From a request and a table to a plan in which every default is chosen."""
