"""What a feature is made from: the contract of a layer, and the value types of its settings."""
