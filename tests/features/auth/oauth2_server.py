"""Authlib's OAuth2 server, with a resource that it protects. Both repeat the credentials that they are sent."""

import threading
from contextlib import contextmanager

from authlib.integrations.flask_oauth2 import AuthorizationServer, ResourceProtector
from authlib.oauth2.rfc6749 import ClientMixin, TokenMixin, grants
from authlib.oauth2.rfc6750 import BearerTokenValidator
from flask import Flask, request
from werkzeug.serving import WSGIRequestHandler, make_server

SECRET = "hunter2-client_secret"


class Client(ClientMixin):
    def __init__(self, method):
        self.method = method

    def get_client_id(self):
        return self.method

    def check_client_secret(self, client_secret):
        return client_secret == SECRET

    def check_endpoint_auth_method(self, method, endpoint):
        return method == f"client_secret_{self.method}"

    def check_grant_type(self, grant_type):
        return grant_type == "client_credentials"

    def get_allowed_scope(self, scope):
        return scope or ""


class Token(TokenMixin):
    revoked = False

    def __init__(self, scope):
        self.scope = scope

    def get_scope(self):
        return self.scope

    def is_expired(self):
        return False

    def is_revoked(self):
        return self.revoked


class Grant(grants.ClientCredentialsGrant):
    TOKEN_ENDPOINT_AUTH_METHODS = ("client_secret_basic", "client_secret_post")


class Quiet(WSGIRequestHandler):
    def log(self, *arguments):
        pass


class OAuth2Server(BearerTokenValidator):
    """Its clients are `basic` and `post`, each of which may authenticate only in that way."""

    def __init__(self):
        super().__init__()
        self.tokens = {}
        self.app = app = Flask(__name__)
        server, protect = AuthorizationServer(app, Client, self.save), ResourceProtector()
        server.register_grant(Grant)
        protect.register_token_validator(self)

        @app.post("/token")
        def token():
            return server.create_token_response()

        @app.route("/echo/<int:status>", methods=["GET", "POST"])
        @protect("read")
        def echo(status):
            seen = f"{request.headers['Authorization']} {request.headers.get('X-Partner')}"
            return {"seen": seen, "form": request.form}, status, {"X-Seen": seen}

    def save(self, token, request):
        self.tokens[token["access_token"]] = Token(token.get("scope"))

    def authenticate_token(self, token_string):
        return self.tokens.get(token_string)

    def revoke(self):
        for token in self.tokens.values():
            token.revoked = True

    @contextmanager
    def running(self):
        server = make_server("127.0.0.1", 0, self.app, threaded=True, request_handler=Quiet)
        self.url = f"http://127.0.0.1:{server.port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield self
        finally:
            server.shutdown()
            thread.join()
