"""Calls an API behind edge-limiter: waits when told to, backs off otherwise, and never writes twice."""

import json
import random
import time
import urllib.error
import urllib.request
import uuid

ATTEMPTS = 6
LONGEST_WAIT = 60


def call(url, token, body=None):
    """GETs, or POSTs `body`. Returns the last status and the reply's bytes."""
    headers = {"Authorization": f"Bearer {token}"}
    if body is not None:
        # One key for all attempts, so that the write happens once however often it is sent.
        headers |= {"Idempotency-Key": str(uuid.uuid4()), "Content-Type": "application/json"}
    request = urllib.request.Request(url, None if body is None else json.dumps(body).encode(), headers)

    for attempt in range(1, ATTEMPTS + 1):
        told = 0
        try:
            with urllib.request.urlopen(request, timeout=30) as reply:
                return reply.status, reply.read()
        except urllib.error.HTTPError as reply:
            stated = reply.headers.get("Retry-After", "")
            told = int(stated) if stated.isdigit() else 0
            # A 429 with no time to wait is a quota that is spent for hours or days.
            is_passing = told > 0 or reply.code in (502, 503, 504)
            if not is_passing or told > LONGEST_WAIT or attempt == ATTEMPTS:
                return reply.code, reply.read()
        except OSError:
            if attempt == ATTEMPTS:
                raise
        # The jitter keeps clients that were refused together from coming back together.
        time.sleep(told + random.uniform(0, 0.25 * 2**attempt))
