"""Placement version 1, written from docs/membership.md alone, with no thought for speed."""

from fractions import Fraction

from xxhash import xxh3_64_intdigest as xxh3

MASK = 2**64 - 1


def mix(x):
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & MASK
    x = (x ^ x >> 27) * 0x94D049BB133111EB & MASK
    return x ^ x >> 31


def block_hash(name, block):
    origin, _, path = name.encode().partition(b"/")
    return mix(xxh3(path, seed=xxh3(origin)) + (block + 1) * 0x9E3779B97F4A7C15 & MASK)


def cost(draw):
    log = draw.bit_length() - 1
    m = draw << 31 - log
    for _ in range(32):
        m = m * m >> 31
        log *= 2
        if m >= 2**32:
            m >>= 1
            log += 1
    return 32 * 2**32 - log


def owners(members, replicas, name, block):
    """All the ids, in order. A member has an id, a weight, and a zone that may be None."""
    key = block_hash(name, block)

    def standing(member):
        node = member["id"].encode()
        return Fraction(cost(mix(key ^ xxh3(node)) >> 32 | 1), member["weight"]), node

    ranking, chosen = sorted(members, key=standing), []
    while len(chosen) < min(replicas, len(members)):
        zones = set()
        for member in ranking:
            if len(chosen) < replicas and member not in chosen and member["zone"] not in zones:
                chosen.append(member)
                zones |= {member["zone"]} - {None}
    return [member["id"] for member in chosen + [m for m in ranking if m not in chosen]]
