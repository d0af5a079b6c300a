"""Writing to Kafka: one producer in each worker, with or without transactions."""
