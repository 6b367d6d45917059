"""The packaged gateway configuration, and the variants of it that the exercises start from."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Any

import yaml

__all__ = ["GATEWAY_YAML", "Variant", "write_variant"]

GATEWAY_YAML = Path(__file__).with_name("gateway.yaml")


class Variant(StrEnum):
    """How much protection the gateway has."""

    FULL = "full"
    NO_FALLBACK = "no-fallback"
    UNPROTECTED = "unprotected"
    IMPATIENT = "impatient"
    WAIT = "wait"


def write_variant(directory: Path, variant: Variant, speed: float = 1) -> Path:
    """Writes the variant, with every duration divided by `speed`, and returns its path."""
    config = yaml.safe_load(GATEWAY_YAML.read_bytes())
    if variant in (Variant.NO_FALLBACK, Variant.UNPROTECTED):
        for route in config["routes"]:
            for step in route.get("compose", {}).values():
                step.pop("fallback", None)
    if variant is Variant.UNPROTECTED:
        for upstream in config["upstreams"].values():
            upstream.update(timeout=False, breaker=False)
    if variant is Variant.IMPATIENT:
        config["upstreams"]["parceiros"]["timeout"] = "1s"
    if variant is Variant.WAIT:
        config["routes"][0]["compose"]["distancia"]["wait"] = "50ms"
    path = directory / f"gateway-{variant}.yaml"
    path.write_text(yaml.safe_dump(_faster(config, speed), sort_keys=False))  # the order of steps is that of a merge
    return path


def _faster(value: Any, speed: float) -> Any:
    if isinstance(value, dict):
        return {key: _faster(each, speed) for key, each in value.items()}
    if isinstance(value, list):
        return [_faster(each, speed) for each in value]
    if isinstance(value, str) and (duration := re.fullmatch(r"([0-9.]+)(ms|s|m|h)", value)):
        return f"{float(duration[1]) / speed:.6f}{duration[2]}"
    return value
