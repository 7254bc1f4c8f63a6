"""Alert deliveries, digests, email messages and the health records that trigger them."""
