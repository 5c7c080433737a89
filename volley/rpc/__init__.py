"""What the weight and control services share: addresses, tokens and TLS."""
