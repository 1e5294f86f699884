"""From the warehouse to whole lists for training: health checks, splits and shards."""
