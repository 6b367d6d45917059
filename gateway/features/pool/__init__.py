"""An upstream's endpoints and the connections to them."""
