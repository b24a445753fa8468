"""What an HTTP status says of the request that it answers."""

# The request was turned away before any work on it began.
TURNED_AWAY = frozenset(
    {301, 307, 308, 400, 401, 402, 403, 404, 405, 406, 407, 410, 411, 413, 414, 415}
    | {417, 421, 425, 426, 428, 429, 431, 451}
)
# A server or proxy timed out or lost a connection, so the work may still have been done. The
# non-standard codes come from nginx, Amazon's load balancers and Cloudflare.
GAVE_UP = frozenset({408, 460, 499, 502, 504, 520, 524, 527, 598, 599})
