"""Files in and out: readers, the spellings of cells, export and atomic writes."""
