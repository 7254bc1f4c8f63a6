"""Services for webhooks and alert deliveries."""
