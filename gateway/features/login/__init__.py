"""`login`: the gateway is an OpenID Connect client, and the browser holds only an opaque cookie."""
