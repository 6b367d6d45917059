"""What one request would meet: its route, the URLs called, and each layer in order with the values in force."""

from collections.abc import Mapping

from gateway.core.layer import Node
from gateway.model.root import Config
from gateway.runtime.stack import plan_for
from gateway.tools.simulation import matched, unconnected
from gateway.values.variables import Variables


def explain(config: Config, method: str, target: str, headers: Mapping[str, str]) -> Node:
    """Raises ClientError if no route takes the request."""
    plan = plan_for(config)
    route, request = matched(unconnected(plan_for(config, "test")), method, target, headers)
    root = Node("route", {"name": request.context.route, "parameters": dict(request.context.params)})
    plan.edge().describe(root, request)
    return _hidden(plan.route(route).describe(root, request) if route else root, config.variables)


def _hidden(node: Node, variables: Variables) -> Node:
    children = [_hidden(child, variables) for child in node.children]
    return Node(variables.hide(node.name), variables.hide(node.values), children)
