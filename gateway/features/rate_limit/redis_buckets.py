"""Token buckets shared through Redis. They use `RateLimit`'s algorithm, in one round trip and on Redis's clock."""

from collections.abc import Hashable, Sequence
from hashlib import blake2b

from gateway.resilience.rate import Bucket, Taken
from gateway.store.redis import Redis, RedisDown

# Times are in microseconds. A key stores the time at which its bucket will be full, and expires at that time.
_TAKE = """
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local admitted, backlogs = 1, {}
for i, key in ipairs(KEYS) do
  backlogs[i] = math.max(tonumber(redis.call('GET', key) or 0) - now, 0)
  if backlogs[i] - ARGV[2 * i] >= 1 then admitted = 0 end
end
for i, key in ipairs(KEYS) do
  if admitted == 1 then
    backlogs[i] = backlogs[i] + ARGV[2 * i - 1]
    redis.call('SET', key, string.format('%.2f', now + backlogs[i]), 'PX', math.ceil(backlogs[i] / 1000) + 1)
  end
  backlogs[i] = string.format('%.2f', backlogs[i])
end
return {admitted, backlogs}
"""


async def take_shared(redis: Redis, scopes: Sequence[Hashable], buckets: Sequence[Bucket]) -> Taken | None:
    """Take a token from every bucket, or from none. Each scope names a bucket's limit. None means Redis is down."""
    names = [_name(scope, bucket) for scope, bucket in zip(scopes, buckets, strict=True)]
    times = [time for bucket in buckets for time in (bucket.interval * 1e6, (bucket.burst - 1) * bucket.interval * 1e6)]
    try:
        admitted, backlogs = await redis.command("EVAL", _TAKE, len(names), *names, *times)
    except RedisDown:
        return None
    return bool(admitted), [float(backlog) / 1e6 for backlog in backlogs]


def _name(scope: Hashable, bucket: Bucket) -> str:
    identity = repr((scope, bucket.interval, bucket.burst, bucket.key))
    return f"gateway:rate:{blake2b(identity.encode(), digest_size=16).hexdigest()}"
