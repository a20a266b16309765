"""Input data: in-memory frames, and sources that are read in partitions."""
