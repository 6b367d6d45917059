"""One small site, in Flask and in Django: a private page, a login form, a session cookie and a logout."""

import django
import flask
from django.conf import settings
from django.core.handlers.wsgi import WSGIHandler
from django.http import HttpResponse
from django.middleware.csrf import get_token
from django.shortcuts import redirect
from django.urls import include, path, reverse
from werkzeug.middleware.proxy_fix import ProxyFix


def flask_site(base):
    """Serves below `base`, and scopes its cookie to where it believes that it is."""
    app, site = flask.Flask(__name__), flask.Blueprint("site", __name__)
    app.secret_key = "for tests"
    app.session_interface = _ScopedSessions()

    @site.get("/")
    def home():
        return "home"

    @site.get("/private/")
    def private():
        if "user" in flask.session:
            return f"hello {flask.session['user']}"
        return flask.redirect(flask.url_for(".login", next=flask.url_for(".private")))

    @site.route("/login", methods=["GET", "POST"])
    def login():
        if flask.request.method == "GET":
            return "no-token"
        flask.session["user"] = flask.request.form["user"]
        return flask.redirect(flask.request.args["next"])

    @site.get("/logout")
    def logout():
        flask.session.clear()
        return flask.redirect(flask.url_for(".home", _external=True))

    app.register_blueprint(site, url_prefix=base)
    return app


class _ScopedSessions(flask.sessions.SecureCookieSessionInterface):
    def get_cookie_path(self, app):
        return flask.url_for("site.home")


def _private(request):
    if "user" in request.session:
        return HttpResponse(f"hello {request.session['user']}")
    return redirect(reverse("login", query={"next": request.get_full_path()}))


def _login(request):
    if request.method == "GET":
        return HttpResponse(get_token(request))
    request.session["user"] = request.POST["user"]
    return redirect(request.GET["next"])


def _logout(request):
    request.session.flush()
    return redirect(request.build_absolute_uri(reverse("home")))


urlpatterns = []


def django_site(base):
    """Django's settings are global, so only the latest site works."""
    if not settings.configured:
        settings.configure(
            SECRET_KEY="for tests",
            ALLOWED_HOSTS=["*"],
            ROOT_URLCONF=__name__,
            LOGGING_CONFIG=None,
            TIME_ZONE=None,
            SESSION_ENGINE="django.contrib.sessions.backends.signed_cookies",
            CSRF_TRUSTED_ORIGINS=["http://front.test"],
            MIDDLEWARE=[
                "django.contrib.sessions.middleware.SessionMiddleware",
                "django.middleware.common.CommonMiddleware",
                "django.middleware.csrf.CsrfViewMiddleware",
            ],
        )
        django.setup()
    settings.SESSION_COOKIE_PATH = settings.CSRF_COOKIE_PATH = base or "/"
    pages = [
        path("", lambda request: HttpResponse("home"), name="home"),
        path("private/", _private),
        path("login", _login, name="login"),
        path("logout", _logout),
    ]
    urlpatterns[:] = [path(f"{base}/".lstrip("/"), include(pages))]
    django.urls.clear_url_caches()
    return WSGIHandler()


OBEYS = {
    "nothing": lambda site: site,
    "prefix": lambda site: ProxyFix(site, x_prefix=1),
    "prefix and host": lambda site: ProxyFix(site, x_prefix=1, x_host=1, x_port=1),
}
"""The X-Forwarded headers that a site may be set up to obey."""
