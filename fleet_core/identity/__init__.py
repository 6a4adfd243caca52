"""Who a party is, and how it proves that."""
