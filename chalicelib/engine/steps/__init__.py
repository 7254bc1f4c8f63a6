"""The state machine of multi-step attempts, which launch tasks or child runs and poll them."""
