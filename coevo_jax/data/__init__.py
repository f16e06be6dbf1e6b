"""Images, boxes and data sets."""
