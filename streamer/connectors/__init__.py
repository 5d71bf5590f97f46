"""Ways in and out: message formats, files and Kafka. No statistics."""
