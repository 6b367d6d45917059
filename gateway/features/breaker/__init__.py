"""`breaker`: stops calling an upstream that keeps failing."""
