"""Past one machine: workers that open sums, and a RabbitMQ cluster in Mosquitto's place."""
