"""Reading Kafka: the coordinator lists partitions, and one consumer in each worker fetches them."""
