-- Concurrency: a sorted set of slot ids, each scored by the time at which it lapses.
do
  local function nothing() end

  local slots = { adjust = nothing, reset = nothing }
  meters[SLOTS] = slots

  local function occupy(c, condition)
    call('ZADD', c.key, condition, whole(now + SLOT_LIFE), c.numbers)
    call('PEXPIRE', c.key, time_to_live(now + SLOT_LIFE))
  end

  function slots.check(c)
    call('ZREMRANGEBYSCORE', c.key, '-inf', whole(now))
    c.used = call('ZCARD', c.key)
    return c.used < c.limit
  end

  function slots.commit(c, admitted)
    if admitted and c.fits then
      occupy(c, 'NX')
      c.used = c.used + 1
    end
    return c.limit, c.used, c.fits and now or now + 1000000, now + 1000000
  end

  function slots.renew(c)
    occupy(c, 'XX')
  end

  function slots.release(c)
    call('ZREM', c.key, c.numbers)
  end
end

