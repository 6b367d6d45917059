"""`match`: routes on a header or a query parameter. The router applies it, and this layer declares it."""

from gateway.core.document import OperationDocument
from gateway.core.layer import Facts
from gateway.http.routing import pattern
from gateway.model.plan import Place, Plan, RouteLayer
from gateway.model.route import RouteConfig


def _by_path(plan: Plan) -> dict[object, list[RouteConfig]]:
    found: dict[object, list[RouteConfig]] = {}
    for route in filter(lambda route: route.match, plan.config.routes):
        found.setdefault(pattern(route.path).shape, []).append(route)
    return found


class MatchLayer(RouteLayer[list[RouteConfig]]):
    """Its settings are the routes with this one's path that have conditions."""

    key = "match"

    @classmethod
    def read(cls, place: Place) -> list[RouteConfig] | None:
        return place.plan.once(_by_path).get(pattern(place.section.path).shape)

    def facts(self) -> Facts:
        return Facts(conditions=[self.route.match.conditions()] if self.route.match else ())

    def document(self, operation: OperationDocument) -> None:
        """The route's own conditions are required, and those of the others are optional."""
        route = self.route
        for other in self.settings:
            if other.match and (not route.allowed or not other.allowed or route.allowed & other.allowed):
                for kind, names in (("header", other.match.headers), ("query", other.match.query)):
                    for name in names:
                        if not operation.parameter(kind, name):
                            operation.set_parameter(kind, name, description="It chooses a route.")
                        if other is route:
                            operation.parameter(kind, name)["required"] = True
