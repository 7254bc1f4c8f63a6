"""The adapters that both backends share: outgoing HTTP and SMTP."""
