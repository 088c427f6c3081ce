-- Buckets and windows: a string of used, extra, at and expires, then any holds.
do
  local tally = { reset = forget }

  local function window_end(c)
    return c.at - c.at % c.b + c.b
  end

  local function advance(c, used, extra, at)
    if c.kind <= LEAKY then
      local drained, progress = scale(c.at - at, c.a, extra < c.b and extra or 0, c.b)
      if drained < used then c.used, c.extra = used - drained, progress end
      return
    end
    local windows = floor(c.at / c.b) - floor(at / c.b)
    if windows == 0 then c.used, c.extra = used, extra elseif windows == 1 then c.extra = used end
    if c.kind == FIXED then c.extra = 0 end
  end

  local function load(c)
    c.used, c.extra, c.at, c.expires = 0, 0, now, false
    local stored = call('GET', c.key)
    if not stored then return end
    local used, extra, at, expires, rest = unpack('<dddd', stored)
    if at > now then c.at = at end
    if expires > c.at then
      c.expires = expires
      advance(c, used, extra, at)
    end
    if rest <= #stored then
      read_holds(c, stored, rest)
      count_holds(c, tally.span(c) - (c.kind == SLIDING and c.b or 0))
    end
  end

  local function outstanding(c)
    if c.kind ~= SLIDING or c.extra == 0 then return c.used end
    return c.used + scale(c.extra, window_end(c) - c.at, 0, c.b)
  end

  local function bucket_down_to(c, used, level)
    if used <= level then return c.at end
    local wait, rest = scale(used - level - 1, c.b, c.b - c.extra, c.a)
    if rest > 0 then wait = wait + 1 end
    return c.at + (wait < LONGEST and wait or LONGEST)
  end

  local function window_down_to(c, used, level)
    local fading, room, gone_at = c.extra, level - used, window_end(c)
    if room < 0 then
      if c.kind == FIXED then return gone_at end
      fading, room, gone_at = used, level, gone_at + c.b
    end
    local overlap, rest = scale(room + 1, c.b, 0, fading)
    return gone_at - overlap + (rest == 0 and 1 or 0)
  end

  local function empty_at(c, used)
    if c.kind <= LEAKY then return bucket_down_to(c, used, 0) end
    if used == 0 and c.extra == 0 then return c.at end
    return window_end(c) + (c.kind == SLIDING and used > 0 and c.b or 0)
  end

  local function save(c, expires)
    local state = pack('<dddd', c.used, c.extra, c.at, expires)
    if c.holds then
      -- The key stays for as long as it would if every hold were spent at the last moment.
      state, expires = state .. packed_holds(c), empty_at(c, c.used + c.all_held)
      if c.holds ~= '' then expires = expires + REPORTED_AFTER end
    elseif expires == c.expires then
      -- In place, which leaves Redis's table of expiries alone.
      return call('SETRANGE', c.key, '0', state)
    end
    call('SET', c.key, state, 'PX', time_to_live(expires))
  end

  function tally.span(c)
    if c.kind <= LEAKY then return 0, math.huge end
    return window_end(c) - c.b, window_end(c)
  end

  function tally.room(c)
    return c.limit - outstanding(c)
  end

  function tally.spend(c, units, at)
    local windows = floor(c.at / c.b) - floor(at / c.b)
    if c.kind <= LEAKY or windows <= 0 then
      c.used = add(c.used, units)
    elseif windows == 1 and c.kind == SLIDING then
      c.extra = add(c.extra, units)
    end
    if c.used == 0 and c.kind <= LEAKY then c.extra = 0 end
  end

  function tally.check(c)
    if c.limit == 0 then return false end
    load(c)
    return outstanding(c) + (c.blocks and c.held or 0) + c.cost <= c.limit
  end

  function tally.commit(c, admitted)
    if c.limit == 0 then return 0, 0, now, now end
    local ready_at = now
    if c.cost > c.limit or c.fits and c.kind == LEAKY then
      ready_at = empty_at(c, c.used)
    elseif not c.fits then
      local down_to = c.kind <= LEAKY and bucket_down_to or window_down_to
      ready_at = down_to(c, c.used + c.held, c.limit - c.cost)
    end
    local charged = admitted and c.fits
    if charged then c.used = c.used + c.cost end
    local expires = empty_at(c, c.used)
    if charged or c.dirty or c.expires and c.expires ~= expires then save(c, expires) end
    return c.limit, outstanding(c), ready_at, expires
  end

  function tally.adjust(c, charged_at)
    if c.limit == 0 then return end
    load(c)
    tally.spend(c, c.cost, c.cost > 0 and c.at or charged_at)
    save(c, empty_at(c, c.used))
  end

  meters[TOKEN], meters[LEAKY], meters[FIXED], meters[SLIDING] = tally, tally, tally, tally
end

