-- Concurrency: a sorted set of slot ids, each scored by the end of its lease.
do
  local function lease(c, condition)
    call('ZADD', c.key, condition, whole(now + SLOT_LEASE), c.label)
    call('PEXPIRE', c.key, time_to_live(now + SLOT_LEASE))
  end

  local function nothing() end

  meters.slots = { adjust = nothing, reset = nothing }

  function meters.slots.check(c)
    call('ZREMRANGEBYSCORE', c.key, '-inf', whole(now))
    c.used = call('ZCARD', c.key)
    return c.used < c.limit
  end

  function meters.slots.commit(c, admitted)
    if admitted and c.fits then
      lease(c, 'NX')
      c.used = c.used + 1
    end
    return c.limit, c.used, c.fits and now or now + 1000000, now + 1000000
  end

  function meters.slots.renew(c)
    lease(c, 'XX')
  end

  function meters.slots.release(c)
    call('ZREM', c.key, c.label)
  end
end

