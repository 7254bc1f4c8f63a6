"""Jobs as code: services that plan, apply and export manifests."""
