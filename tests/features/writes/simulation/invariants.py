"""What must hold at the end of every run. Each function returns what breaks it."""

from tests.features.writes.simulation.shop import OWN_KEY, SERVICES, TOKEN
from tests.features.writes.simulation.world import ITEMS, World

WHOLE = {"/tips": ["tips"], "/checkout": ["charges", *["holds"] * len(ITEMS), "orders"]}


def is_whole(world, cart):
    return sorted(each.kind for each in world.shop.standing(cart.number) if each.kind != "points") == WHOLE[cart.path]


def is_listed(world, cart):
    return any(record.request_id in cart.responses for record in world.store.records("in_doubt"))


def no_key_is_charged_twice(world):
    return world.shop.duplicates + world.shop.refunded_twice


def a_success_is_kept(world):
    for cart in world.carts:
        standing = {each.id for each in world.shop.standing(cart.number)}
        for id, response in cart.responses.items():
            if response and response.status < 300:
                body = response.json()
                parts = (
                    [body] if cart.path == "/tips" else [body["order"], *body["holds"], body["charge"], body["points"]]
                )
                if not (is_whole(world, cart) and {part["id"] for part in parts if part} <= standing):
                    yield id


def a_failed_checkout_is_not_kept(world):
    """The 503 for a store in trouble says that it may be either."""
    for cart in world.carts:
        for entry in (
            world.shop.standing(cart.number) if cart.path == "/checkout" and not is_listed(world, cart) else ()
        ):
            response = cart.responses[entry.request_id]
            if response and response.status >= 400 and b"may yet be kept" not in response.body:
                yield entry


def a_write_that_was_reported_missing_is_not_kept(world):
    for cart in world.carts:
        for entry in () if is_listed(world, cart) else world.shop.standing(cart.number):
            response = cart.responses[entry.request_id]
            if entry.kind == "points" and response and response.status < 300 and not response.json()["points"]:
                yield entry


def every_order_is_kept_undone_or_listed(world):
    yield from (record.request_id for record in world.store.records("running"))
    for cart in world.carts:
        if world.shop.standing(cart.number) and not (is_whole(world, cart) or is_listed(world, cart)):
            yield cart.number


def undos_go_latest_first(world):
    """A write that has been given up does not hold back the earlier ones."""
    return [entry for entry in world.shop.undone_early if entry.request_id not in world.store.ever_listed]


def doubts_of(world):
    """Without a store_key, a replica that takes over cannot undo with the caller's credentials."""
    setup = world.setup
    excused = "no_credentials" if setup.forwards_credentials and not setup.has_store_key else None
    return [(each.request_id, each.cause) for each in world.store.records("in_doubt") if each.cause != excused]


def deduplication_leaves_no_doubt(world):
    return doubts_of(world) if world.setup.deduplicating == set(SERVICES) else ()


def the_stores_own_trouble_leaves_no_doubt(world):
    return doubts_of(world) if world.only_the_store_fails else ()


def only_a_deduplicated_write_is_sent_again(world):
    return world.network.repeated


def a_dead_owner_is_taken_over_in_time(world):
    return [world.longest_orphaned] if world.longest_orphaned > 35 else []


def no_credential_is_stored_in_clear(world):
    """Nor is a response, or with a store_key a write's body."""
    secrets = TOKEN, OWN_KEY, '"charge":', *['"cart'] * world.setup.has_store_key
    return [secret for secret in secrets if any(secret.encode() in value for value in world.store.history)]


def nothing_fails_unexpectedly(world):
    crashes = [id for cart in world.carts for id, each in cart.responses.items() if each and b'"internal' in each.body]
    return world.scheduler.errors + crashes


INVARIANTS = (
    no_key_is_charged_twice,
    a_success_is_kept,
    a_failed_checkout_is_not_kept,
    a_write_that_was_reported_missing_is_not_kept,
    every_order_is_kept_undone_or_listed,
    undos_go_latest_first,
    deduplication_leaves_no_doubt,
    the_stores_own_trouble_leaves_no_doubt,
    only_a_deduplicated_write_is_sent_again,
    a_dead_owner_is_taken_over_in_time,
    no_credential_is_stored_in_clear,
    nothing_fails_unexpectedly,
)


def run(seed):
    """What the seed breaks, by invariant; what became of each cart; and all that happened."""
    with World(seed).finished() as world:
        broken = {each.__name__: found for each in INVARIANTS if (found := list(each(world)))}
        fates = [
            "listed" if is_listed(world, cart) else "kept" if is_whole(world, cart) else "undone"
            for cart in world.carts
        ]
        return broken, fates, list(world.trace)
